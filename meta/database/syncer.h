// Makes lazy writes durable on a thread of its own, as many at once as have come meanwhile.
// Belongs to one event loop.
#pragma once

#include "core/work_pool.h"
#include "meta/database/database.h"

namespace stokefs {

class Syncer {
 public:
  Syncer(EventLoop& loop, Database& database) : database_(database), thread_(loop, 1) {}

  // Once all writes so far are durable, which may be inside the call. With a WriteLog it always is.
  void when_durable(Callback<void> done);

 private:
  void sync();

  Database& database_;
  uint64_t durable_writes_ = 0;
  std::deque<std::pair<uint64_t, Callback<void>>> waiting_;  // Each for so many writes.
  WorkPool thread_;
};

}  // namespace stokefs
