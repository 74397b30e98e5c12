// Owns a process that this one has started: it reaps it, and stops it on being destroyed. For one
// thread at a time.
#pragma once

#include <sys/types.h>

#include <csignal>

#include "core/clock.h"
#include "core/fd.h"
#include "core/result.h"

namespace stokefs {

constexpr int kSignalled = 128;  // Plus the signal's number, as a shell's exit status.

// How a child is stopped if it still runs when its owner is destroyed.
struct StopPolicy {
  int signal = SIGKILL;

  // How long to wait for it, both before and after a SIGKILL. With none it only gets the signal,
  // which suits one that may be stuck in the kernel.
  Duration patience{};

  // It also gets the signal when the thread that forked it ends.
  bool follows_parent = false;
};

class ChildProcess {
 public:
  // Runs `body` in a copy of this process, which then exits with the status that it gives. No
  // buffer is flushed for it, and no destructor of the caller's runs there.
  static Result<ChildProcess> fork(const StopPolicy& stop, const std::function<int()>& body);

  ChildProcess() = default;  // Owns none.
  ChildProcess(pid_t pid, const StopPolicy& stop) : pid_(pid), stop_(stop) {}
  ChildProcess(ChildProcess&& other) noexcept { *this = std::move(other); }
  ChildProcess& operator=(ChildProcess&& other) noexcept;
  ~ChildProcess();

  [[nodiscard]] pid_t pid() const { return pid_; }

  // Once it has ended, its exit status as a shell gives it; or -1 if something else has reaped it.
  std::optional<int> status();
  std::optional<int> wait_for(Duration patience);
  int wait();

  // The signal that has ended it, or 0. It is known once the status is.
  [[nodiscard]] int fatal_signal() const { return fatal_signal_; }

  // These do nothing once it has ended, since its id may be another's by then.
  void signal(int number);
  void ask_to_stop() { signal(stop_.signal); }

  // Lets it outlive this object.
  void detach() { pid_ = 0; }

 private:
  std::optional<int> reap(int flags);

  pid_t pid_ = 0;
  StopPolicy stop_;
  std::optional<int> status_;
  int fatal_signal_ = 0;
};

// For talking to a child. Both ends are closed on exec.
struct Pipe {
  static Result<Pipe> open();

  // Closes this process's writing end, and reads until every other has been closed too.
  std::string drain();

  Fd reading;
  Fd writing;
};

}  // namespace stokefs
