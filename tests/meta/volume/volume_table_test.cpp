#include "meta/volume/volume_table.h"

#include "tests/support/support.h"

namespace stokefs::scratch {

TEST_CASE("no start repeats a stamp that was lost, though the time of day is behind") {
  constexpr uint64_t kLostStamps = 100'000;
  const TempDir root;
  const auto database = must(Database::open(root.path()));
  BlobTable blobs(*database);
  const VolumeData stored{.id = Id::random(), .name = "volume", .clock = uint64_t{1} << 60U};
  Batch batch;
  batch.put(key_of(Table::volume, stored.id), encode(stored));
  must(database->write(batch, Durability::synced));

  uint64_t last_given = stored.clock + kLostStamps;
  for (int start = 0; start < 3; ++start) {
    VolumeTable volumes(*database, blobs);
    must(volumes.load());
    const uint64_t first = volumes.txn(*must(volumes.find(stored.id))).stamp;
    CHECK(first > last_given);
    last_given = first + kLostStamps;
  }
}

}  // namespace stokefs::scratch
