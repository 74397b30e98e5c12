#include "core/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "core/polling.h"

namespace stokefs {
namespace {

// An exception must not reach the frames that were copied from the parent.
[[noreturn]] void exit_with(const std::function<int()>& body) noexcept {
  try {
    _exit(body());
  } catch (const std::exception& error) {
    std::ignore = std::fprintf(stderr, "stokefs: %s\n", error.what());
    _exit(1);
  }
}

}  // namespace

Result<ChildProcess> ChildProcess::fork(const StopPolicy& stop, const std::function<int()>& body) {
  const pid_t parent = getpid();
  const pid_t pid = ::fork();
  if (pid < 0) {
    return os_error(errno, "cannot start a process");
  }
  if (pid > 0) {
    return ChildProcess(pid, stop);
  }
  if (stop.follows_parent) {
    prctl(PR_SET_PDEATHSIG, stop.signal);
    if (getppid() != parent) {
      _exit(1);  // It has died too soon for that.
    }
  }
  exit_with(body);
}

ChildProcess& ChildProcess::operator=(ChildProcess&& other) noexcept {
  std::swap(pid_, other.pid_);
  std::swap(stop_, other.stop_);
  std::swap(status_, other.status_);
  std::swap(fatal_signal_, other.fatal_signal_);
  return *this;
}

ChildProcess::~ChildProcess() {
  ask_to_stop();
  if (stop_.patience > Duration::zero() && !wait_for(stop_.patience)) {
    signal(SIGKILL);
    wait_for(stop_.patience);
  }
}

std::optional<int> ChildProcess::reap(int flags) {
  if (pid_ == 0) {
    return -1;
  }
  if (!status_) {
    int how = 0;
    const auto reaped = TEMP_FAILURE_RETRY(waitpid(pid_, &how, flags));
    if (reaped < 0) {
      status_ = -1;
    } else if (reaped > 0) {
      fatal_signal_ = WIFSIGNALED(how) ? WTERMSIG(how) : 0;
      status_ = WIFSIGNALED(how) ? kSignalled + fatal_signal_ : WEXITSTATUS(how);
    }
  }
  return status_;
}

std::optional<int> ChildProcess::status() {
  return reap(WNOHANG);
}

std::optional<int> ChildProcess::wait_for(Duration patience) {
  poll_until([this] { return status().has_value(); }, patience);
  return status();
}

int ChildProcess::wait() {
  return reap(0).value_or(-1);
}

void ChildProcess::signal(int number) {
  if (!status()) {
    kill(pid_, number);
  }
}

Result<Pipe> Pipe::open() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    return os_error(errno, "cannot make a pipe");
  }
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

std::string Pipe::drain() {
  writing = Fd();
  std::string text;
  std::array<char, 4096> piece{};
  for (ssize_t count = 0; (count = read(reading.get(), piece.data(), piece.size())) > 0;) {
    text.append(piece.data(), count);
  }
  return text;
}

}  // namespace stokefs
