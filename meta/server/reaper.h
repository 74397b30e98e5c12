// Clears away the index and the references of versions and uploads that have been dropped, a slice
// at a time, so that a large one does not hold the service up. It goes on after a restart.
#pragma once

#include <deque>

#include "meta/database/blob_table.h"

namespace stokefs {

class Reaper {
 public:
  Reaper(Database& database, BlobTable& blobs) : database_(database), blobs_(blobs) {}

  Result<void> load();

  // Writes the batch, which drops them, durably.
  Result<void> take(const std::vector<Id>& ids, BlobTable::Fate fate, Batch batch);

  [[nodiscard]] bool is_busy() const { return !work_.empty(); }
  [[nodiscard]] bool has(const Id& id) const;

  Result<void> step();

 private:
  struct Work {
    Id id;
    BlobTable::Fate fate{};
    Id last_blob;  // Starting from the top would wade through the deleted keys.
  };

  // Gives how much of a step that took.
  Result<size_t> step_first(size_t most);

  Database& database_;
  BlobTable& blobs_;
  std::deque<Work> work_;
};

}  // namespace stokefs
