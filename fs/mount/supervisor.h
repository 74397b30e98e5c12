// Keeps a worker process running, so that a mount outlives the death of the one that serves it.
#pragma once

#include "core/event_loop.h"

namespace stokefs {

struct Supervision {
  std::function<Result<void>()> work;  // Runs in each worker. When it returns, the job is over.
  Action on_ready;                     // Just before the first worker starts.
  Action on_restart;
  Action resend;  // Has a dead worker's requests sent again.
};

// The stop signals must be blocked; one is passed on to the worker. The process must have no other
// thread.
Result<void> supervise(const Supervision& job);

}  // namespace stokefs
