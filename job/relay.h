// Takes the signals that are sent to jobs, and passes them to the child that they are meant for.
// They stay blocked for good. Make it before any thread, and use it on the main one.
#pragma once

#include "job/launch.h"

namespace stokefs::job {

class Relay {
 public:
  Relay();

  // The user's command. Each signal reaches it once, whether it was sent to all or to this process.
  // One that cannot be started is reported, and has a shell's status for that.
  // If a signal ends it, as it does a script, what it has started gets a while to finish too.
  // `terminate_tasks`, unless it is null, stands in for passing SIGTERM on to an srun. Once the job
  // `is_pre_empted`, the command gets a SIGTERM unless it has had one, or would die of it while it
  // runs a step.
  int run_command(
      Launch launch, const Action& terminate_tasks = nullptr,
      const std::function<bool()>& is_pre_empted = [] { return false; });

  // One of ours, which only the signals that ask for an end reach. Calls `tick` now and then.
  Result<int> run_helper(Launch launch, const Action& tick = [] {});

  // One of ours that must finish: only SIGINT ends it.
  Result<int> run_sheltered(const Launch& launch);

  // Errc::interrupted once an end has been asked for, outside the user's command.
  Result<void> check();
  Result<void> wait_until(const std::function<Result<bool>()>& condition, Duration patience,
                          std::string_view what);

  // Also if that was during the user's command. It takes the signal, which then ends nothing else.
  bool is_told_to_end();

  [[nodiscard]] int interruption() const { return interruption_; }  // The signal, or 0.
  [[nodiscard]] const sigset_t& first_mask() const { return first_mask_; }

 private:
  static int wait_for(ChildProcess& child, sigset_t signals,
                      const std::function<void(int)>& on_signal);

  // Takes one of them that is waiting, if there is one.
  bool take(const sigset_t& signals);
  void note(int number);

  sigset_t first_mask_{};
  sigset_t endings_{};
  sigset_t all_{};
  int interruption_ = 0;
  bool is_told_to_end_ = false;
};

}  // namespace stokefs::job
