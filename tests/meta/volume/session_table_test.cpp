#include "meta/volume/session_table.h"

#include <sys/stat.h>

#include "tests/support/local_cluster.h"

namespace stokefs::scratch {

TEST_CASE("a removed file that is open outlives a restart, whatever renewals are repeated") {
  LocalCluster cluster;
  cluster.add_store();
  const SessionData session{.id = Id::random(), .volume = cluster.create_volume("volume").id};
  must(cluster.ask(kJoin, session));
  const auto call = [&](auto operation, uint64_t serial, uint64_t settled, const auto& request) {
    return cluster.ask(kCall, {.session = session.id,
                               .operation = operation.code,
                               .serial = serial,
                               .slot = static_cast<uint16_t>(serial),
                               .settled = settled,
                               .body = encode(request)});
  };
  // The first call is a renewal, whose answer is lost.
  const MakeRequestData file{.parent = kRoot, .name = "file", .mode = S_IFREG, .opens = true};
  const uint64_t inode = must(decode<InodeData>(must(call(kMake, 2, 1, file)).body)).number;
  must(call(kUnlink, 3, 1, PlaceData{.inode = kRoot, .name = "file"}));
  const auto is_kept = [&] {
    cluster.loop->run_for(2 * meta_rpc::kTick);
    return static_cast<bool>(call(kStat, 4, 1, PlaceData{.inode = inode}));
  };

  cluster.restart_meta();
  must(call(kRenew, 1, 1, RenewalData()));
  CHECK(is_kept());
  must(call(kMake, 2, 1, file));  // Its answer is lost again.
  must(call(kRenew, 5, 2, RenewalData()));
  CHECK(is_kept());
  must(call(kRenew, 6, 6, RenewalData{.open = {inode}}));
  CHECK(is_kept());
  must(call(kRenew, 7, 7, RenewalData()));
  bool is_freed = false;
  for (int tries = 0; tries < 20 && !is_freed; ++tries) {
    is_freed = !is_kept();
  }
  CHECK(is_freed);
}

}  // namespace stokefs::scratch
