// Keeps a replica's disk about a second behind it, and knows how far that has come, since the log
// must keep the rest. Belongs to one event loop.
#pragma once

#include "core/work_pool.h"
#include "meta/database/database.h"

namespace stokefs {

class ReplicaSyncer {
 public:
  ReplicaSyncer(EventLoop& loop, Database& database) : database_(database), thread_(loop, 1) {}

  // The database has all entries up to this one. A failure shows in Database::check_writable().
  void sync_up_to(uint64_t number) {
    if (number > synced_ && thread_.unfinished() == 0) {
      thread_.submit<void>(
          [this] { return database_.sync_locally(); },
          [this, number](const Result<void>& synced) { synced_ = synced ? number : synced_; });
    }
  }

  [[nodiscard]] uint64_t synced() const { return synced_; }

 private:
  Database& database_;
  uint64_t synced_ = 0;
  WorkPool thread_;
};

}  // namespace stokefs
