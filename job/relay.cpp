#include "job/relay.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "core/polling.h"
#include "core/process.h"
#include "core/text.h"

namespace stokefs::job {
namespace {

constexpr std::array kEndings{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
constexpr std::array kNotices{SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGURG};
constexpr int kNotRunnable = 126;
constexpr long kTickNs = 250'000'000;
constexpr Duration kBroadcastTime = 50ms;
constexpr Duration kOrphansTime = 300s;
constexpr Duration kSameSignalTime = 3s;  // Between a pre-emption's notice and its own SIGTERM.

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

  [[nodiscard]] pid_t pid() const { return child_ ? child_->pid() : 0; }

  bool has_had(int number) {
    const uint64_t bit = uint64_t{1} << (number - 1);
    if ((heard_ & bit) == 0 && poll_until([&] { return (pending() & bit) != 0; }, kBroadcastTime)) {
      heard_ |= pending();
      replace();
    }
    return (std::exchange(heard_, heard_ & ~bit) & bit) != 0;
  }

 private:
  void replace() { child_ = start_child({.words = {"sleep", "infinity"}, .stop_signal = SIGKILL}); }

  [[nodiscard]] uint64_t pending() const {
    const auto status =
        child_ ? read_small_file(fmt::format("/proc/{}/status", child_->pid())) : Error();
    return status ? parse_number<uint64_t>(labelled_value(*status, "ShdPnd:"), 16).value_or(0) : 0;
  }

  Result<ChildProcess> child_ = Error();
  uint64_t heard_ = 0;
};

std::set<pid_t> children(pid_t parent = getpid()) {
  std::set<pid_t> found;
  const auto threads = list_directory(fmt::format("/proc/{}/task", parent));
  for (const std::string& thread : threads ? *threads : Words()) {
    const auto listed = read_small_file(fmt::format("/proc/{}/task/{}/children", parent, thread));
    for (const std::string_view word : split(listed ? *listed : std::string_view(), ' ')) {
      found.insert(parse_number<pid_t>(word).value_or(0));
    }
  }
  found.erase(0);
  return found;
}

bool is_srun(pid_t pid) {
  const auto name = read_small_file(fmt::format("/proc/{}/comm", pid));
  return name && *name == "srun\n";
}

// Itself, or through a descendant.
bool runs_step(pid_t pid) {
  return is_srun(pid) || std::ranges::any_of(children(pid), runs_step);
}

// srun answers SIGTERM by killing its tasks, and a script that dies of it passes nothing on to
// them.
bool would_fail_its_tasks(pid_t pid) {
  return is_srun(pid) || (runs_step(pid) && !outlives_sigterm(pid));
}

void pass_to_orphans(int number, const std::set<pid_t>& orphans, const Action& terminate_tasks) {
  bool has_tasks = false;
  for (const pid_t orphan : orphans) {
    const bool is_for_tasks = number == SIGTERM && terminate_tasks && would_fail_its_tasks(orphan);
    has_tasks = has_tasks || is_for_tasks;
    if (!is_for_tasks || !is_srun(orphan)) {
      kill(orphan, number);
    }
  }
  if (has_tasks) {
    terminate_tasks();
  }
}

// The processes that the command has left to this one.
class Orphans {
 public:
  Orphans() { prctl(PR_SET_CHILD_SUBREAPER, 1); }
  Orphans(const Orphans&) = delete;
  Orphans& operator=(const Orphans&) = delete;
  ~Orphans() { prctl(PR_SET_CHILD_SUBREAPER, 0); }

  // Reaps the dead. Those that have made sessions of their own are daemons, and do not count.
  [[nodiscard]] std::set<pid_t> living(pid_t command, pid_t witness) const {
    std::set<pid_t> found = children();
    std::erase_if(found, [&](pid_t each) {
      return own_.contains(each) || each == command || each == witness;
    });
    if (std::erase_if(found, [](pid_t each) { return waitpid(each, nullptr, WNOHANG) > 0; }) > 0) {
      return living(command, witness);  // The dead may just have left orphans of their own.
    }
    std::erase_if(found, [](pid_t each) { return getsid(each) != getsid(0); });
    return found;
  }

 private:
  std::set<pid_t> own_ = children();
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

int Relay::wait_for(ChildProcess& child, sigset_t signals,
                    const std::function<void(int)>& on_signal) {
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

bool Relay::take(const sigset_t& signals) {
  const timespec no_wait{};
  const int number = sigtimedwait(&signals, nullptr, &no_wait);
  note(number);
  return number > 0;
}

void Relay::note(int number) {
  is_told_to_end_ = is_told_to_end_ || (number > 0 && sigismember(&endings_, number) == 1);
}

bool Relay::is_told_to_end() {
  return is_told_to_end_ || take(endings_);
}

int Relay::run_command(Launch launch, const Action& terminate_tasks,
                       const std::function<bool()>& is_pre_empted) {
  const Orphans orphans;
  launch.mask = first_mask_;
  launch.keeps_descriptors = true;
  launch.stop_signal = SIGTERM;
  std::ignore = std::signal(SIGXFSZ, SIG_DFL);
  auto started = start_child(launch);
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  if (!started) {
    fmt::print(stderr, "stokefs: {}\n", started.error().message);
    return started.error().code == Errc::not_found ? kNotFound : kNotRunnable;
  }
  ChildProcess& command = *started;
  Witness witness;
  int only_passed_on = 0;
  bool has_been_warned = false;
  Deadline is_echo_until;
  const auto pass_on = [&](int number) {
    if (witness.has_had(number) && getpgid(command.pid()) == getpgrp()) {
      return;
    }
    only_passed_on = number;
    if (number == SIGTERM && terminate_tasks && is_srun(command.pid())) {
      terminate_tasks();
    } else {
      command.signal(number);
    }
  };
  const int status = wait_for(command, all_, [&](int number) {
    note(number);
    if (number != 0) {
      has_been_warned = has_been_warned || number == SIGTERM;
      if (number != SIGTERM || Clock::now() >= is_echo_until) {
        pass_on(number);
      }
      return;
    }
    std::ignore = orphans.living(command.pid(), witness.pid());
    // Slurm has told the tasks of any step that the command is waiting for.
    if (is_pre_empted() && !std::exchange(has_been_warned, true) &&
        !would_fail_its_tasks(command.pid())) {
      note(SIGTERM);
      is_echo_until = Clock::now() + kSameSignalTime;
      pass_on(SIGTERM);
    }
  });
  if (const int number = status - kSignalled; number == SIGTERM || number == SIGHUP) {
    if (number == only_passed_on) {
      pass_to_orphans(number, orphans.living(0, witness.pid()), terminate_tasks);
    }
    poll_until([&] { return orphans.living(0, witness.pid()).empty(); }, kOrphansTime);
  }
  // The signal that has ended it may also be waiting here.
  while (take(all_)) {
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
  ChildProcess helper = TRY(start_child(launch));
  const int status = wait_for(helper, endings_, [&](int number) {
    if (number != 0) {
      interruption_ = number;
      helper.ask_to_stop();
    }
    tick();
  });
  TRY(check());
  return status;
}

Result<int> Relay::run_sheltered(const Launch& launch) {
  ChildProcess helper = TRY(start_child(launch));
  return wait_for(helper, endings_, [&](int number) {
    if (number == SIGINT) {
      helper.ask_to_stop();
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
