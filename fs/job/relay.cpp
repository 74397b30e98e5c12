#include "fs/job/relay.h"

#include <unistd.h>

#include "core/text.h"

namespace stokefs::job {
namespace {

constexpr std::array kEndings{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
constexpr std::array kNotices{SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGURG};
constexpr int kNotRunnable = 126;
constexpr int kNotFound = 127;
constexpr long kTickNs = 250'000'000;
constexpr Duration kBroadcastTime = 50ms;

bool is_ignored(int number) {
  struct sigaction action{};
  return sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

// A terminal, and Slurm in some set-ups, signal every process of a job. A second SIGTERM could cut
// short the checkpoint that the first began. So an idle process stands beside the command, and a
// signal that it has had too is not passed on.
class Witness {
 public:
  Witness() { replace(); }

  bool has_had(int number) {
    const uint64_t bit = uint64_t{1} << (number - 1);
    if ((heard_ & bit) == 0 && poll_until([&] { return (pending() & bit) != 0; }, kBroadcastTime)) {
      heard_ |= pending();
      replace();
    }
    return (std::exchange(heard_, heard_ & ~bit) & bit) != 0;
  }

 private:
  void replace() {
    child_ = Child::start({.words = {"sleep", "infinity"}, .stop_signal = SIGKILL});
  }

  [[nodiscard]] uint64_t pending() const {
    const auto status =
        child_ ? read_small_file(fmt::format("/proc/{}/status", (*child_)->pid())) : Error();
    return status ? parse_number<uint64_t>(labelled_value(*status, "ShdPnd:"), 16).value_or(0) : 0;
  }

  Result<std::unique_ptr<Child>> child_ = Error();
  uint64_t heard_ = 0;
};

}  // namespace

Relay::Relay() {
  sigemptyset(&endings_);
  for (const int number : kEndings) {
    if (!is_ignored(number)) {
      sigaddset(&endings_, number);
    }
  }
  all_ = endings_;
  for (const int number : kNotices) {
    sigaddset(&all_, number);
  }
  sigset_t blocked = all_;
  sigaddset(&blocked, SIGCHLD);
  sigaddset(&blocked, SIGPIPE);  // Slurm can close the output before the drain is done.
  pthread_sigmask(SIG_BLOCK, &blocked, &first_mask_);
}

int Relay::wait_for(Child& child, sigset_t signals, const std::function<void(int)>& on_signal) {
  sigaddset(&signals, SIGCHLD);
  const timespec tick{.tv_nsec = kTickNs};
  while (true) {
    if (const auto status = child.status()) {
      return *status;
    }
    const int number = sigtimedwait(&signals, nullptr, &tick);
    on_signal(number == SIGCHLD ? 0 : std::max(number, 0));
  }
}

int Relay::run_command(Launch launch) {
  launch.mask = first_mask_;
  launch.keeps_descriptors = true;
  launch.stop_signal = SIGTERM;
  std::ignore = std::signal(SIGXFSZ, SIG_DFL);
  const auto started = Child::start(launch);
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  if (!started) {
    fmt::print(stderr, "stokefs: {}\n", started.error().message);
    return started.error().code == Errc::not_found ? kNotFound : kNotRunnable;
  }
  Child& command = **started;
  Witness witness;
  const int status = wait_for(command, all_, [&](int number) {
    if (number != 0 && !(witness.has_had(number) && getpgid(command.pid()) == getpgrp())) {
      kill(command.pid(), number);
    }
  });
  // The signal that has ended it may also be waiting here.
  for (const timespec no_wait{}; sigtimedwait(&all_, nullptr, &no_wait) > 0;) {
  }
  return status;
}

Result<int> Relay::run_helper(Launch launch, const Action& tick) {
  TRY(check());
  sigset_t mask = first_mask_;
  for (const int number : kNotices) {
    sigaddset(&mask, number);
  }
  launch.mask = mask;
  launch.stop_signal = SIGTERM;
  const auto helper = TRY(Child::start(launch));
  const int status = wait_for(*helper, endings_, [&](int number) {
    if (number != 0) {
      interruption_ = number;
      helper->ask_to_stop();
    }
    tick();
  });
  TRY(check());
  return status;
}

Result<int> Relay::run_sheltered(const Launch& launch) {
  const auto helper = TRY(Child::start(launch));
  return wait_for(*helper, endings_, [&](int number) {
    if (number == SIGINT) {
      helper->ask_to_stop();
    }
  });
}

Result<void> Relay::check() {
  const timespec no_wait{};
  if (const int number = sigtimedwait(&endings_, nullptr, &no_wait); number > 0) {
    interruption_ = number;
  }
  return interruption_ == 0 ? Result<void>()
                            : fail(Errc::interrupted, "stopped before the command had started");
}

Result<void> Relay::wait_until(const std::function<Result<bool>()>& condition, Duration patience,
                               std::string_view what) {
  Result<bool> outcome = false;
  poll_until(
      [&] {
        const Result<void> goes_on = check();
        outcome = goes_on ? condition() : goes_on.error();
        return !outcome || *outcome;
      },
      patience);
  if (!TRY(std::move(outcome))) {
    return fail(Errc::timed_out, "gave up after {} of waiting for {}", format_duration(patience),
                what);
  }
  return {};
}

}  // namespace stokefs::job
