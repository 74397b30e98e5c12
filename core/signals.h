// Turns the signals that ask a process to stop (TERM, INT, HUP) into a flag.
#pragma once

#include "core/event_loop.h"

namespace stokefs {

class CancelToken;

// One more, which only StokeFS sends. It is the only one for a process that has the variable set,
// whose parent has blocked the others for it: Slurm sends those to all processes of a job.
int private_stop_signal();
constexpr const char* kShelterVariable = "STOKEFS_SHELTERED";

// Blocks the stop signals in this thread and the threads and children that it goes on to start.
// Those that the process was told to ignore (as by nohup) stay ignored.
void block_stop_signals();

// Takes a blocked stop signal, if one is pending.
bool take_stop_signal();

// Blocks the stop signals for good, and wakes the loop when one comes. That cancels the token, if
// any. Make it before any thread is started. Belongs to its loop.
class StopSignal {
 public:
  explicit StopSignal(EventLoop& loop, CancelToken* cancel_token = nullptr);

  [[nodiscard]] bool received() const { return received_; }

 private:
  bool received_ = false;
  Lifetime lifetime_;
};

}  // namespace stokefs
