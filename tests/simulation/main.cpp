// Runs seeds of the simulation, each in a process of its own. docs/testing.md says what it covers.
#include <malloc.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <map>

#include "core/clock.h"
#include "core/text.h"
#include "tests/simulation/machine/trace.h"
#include "tests/simulation/scenario.h"
#include "tests/simulation/swarm.h"

namespace stokefs::simulation {
namespace {

constexpr const char* kUsage = R"(usage: simulate [OPTION]...
  --first N     The first seed (default 1)
  --seeds N     How many seeds to run (default 10000)
  --seed N      Run this seed alone, and print its trace
  --jobs N      How many to run at once (default: one for each core)
  --twice       Run each seed twice, and fail unless both take the same steps
  --swarm N     Have N nodes load one file at once, in place of the usual work and faults
  --keep-going  Go on after a seed has failed
)";

// A seed takes under a second. These end one that spins, or that waits on something real.
constexpr rlim_t kMostCpuSeconds = 120;
constexpr unsigned kMostSeconds = 240;

struct Options {
  uint64_t first = 1;
  uint64_t seeds = 10000;
  uint64_t jobs = 0;
  uint64_t swarm = 0;
  bool prints_trace = false;
  bool runs_twice = false;
  bool keeps_going = false;
};

std::optional<Options> parse_options(std::span<char*> words) {
  Options options;
  const std::map<std::string_view, bool*> flags{{"--twice", &options.runs_twice},
                                                {"--keep-going", &options.keeps_going}};
  const std::map<std::string_view, uint64_t*> numbers{{"--first", &options.first},
                                                      {"--seed", &options.first},
                                                      {"--seeds", &options.seeds},
                                                      {"--swarm", &options.swarm},
                                                      {"--jobs", &options.jobs}};
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view name = words[i];
    if (flags.contains(name)) {
      *flags.at(name) = true;
      continue;
    }
    const auto number = ++i < words.size() ? parse_number<uint64_t>(words[i]) : std::nullopt;
    if (!numbers.contains(name) || !number) {
      return std::nullopt;
    }
    *numbers.at(name) = *number;
    if (name == "--swarm") {
      options.seeds = options.jobs = 1;
    }
    if (name == "--seed") {
      options.seeds = options.jobs = 1;
      options.prints_trace = true;
    }
  }
  return options;
}

// A run keeps to one core, and so to its caches.
void prepare_process(std::optional<int> core) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  sigset_t none{};
  sigprocmask(SIG_SETMASK, &none, nullptr);
  cpu_set_t cores{};
  CPU_SET(core.value_or(sched_getcpu()), &cores);
  sched_setaffinity(0, sizeof(cores), &cores);
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 32 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 256 * kMiB);
  const rlimit cpu{kMostCpuSeconds, kMostCpuSeconds};
  setrlimit(RLIMIT_CPU, &cpu);
  alarm(kMostSeconds);
  raise_descriptor_limit();
  // The user's settings, such as a Slurm job's number, would change the trace.
  umask(S_IWGRP | S_IWOTH);
  clearenv();
  setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
  setenv("STOKEFS_IO", "epoll", 1);
}

class Runner {
 public:
  explicit Runner(const Options& options) : options_(options) {
    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof(allowed), &allowed);
    for (int core = 0; core < CPU_SETSIZE; ++core) {
      if (CPU_ISSET(core, &allowed)) {
        free_cores_.emplace_back(core);
      }
    }
    if (options.jobs > 0) {
      free_cores_.assign(options.jobs, std::nullopt);
    }
  }

  bool run() {
    block_signals();
    const Deadline began = Clock::now();
    uint64_t started = 0;
    for (; started < options_.seeds && !is_stopped_ && (failures_ == 0 || options_.keeps_going);
         ++started) {
      start(options_.first + started);
      if (options_.runs_twice) {
        start(options_.first + started);
      }
    }
    while (!running_.empty()) {
      finish_one();
    }
    for (const auto& [name, number] : counts_) {
      fmt::print("{:10} {}\n", number, name);
    }
    fmt::print("{} {} in {:.0f} s, with {}\n", is_stopped_ ? "was stopped after beginning" : "ran",
               count_of(started, "seed"),
               std::chrono::duration<double>(Clock::now() - began).count(),
               count_of(failures_, "failure"));
    return failures_ == 0 && !is_stopped_;
  }

 private:
  struct Run {
    uint64_t seed = 0;
    Path folder;
    std::optional<int> core;
  };

  // This process stays to remove the folders of the runs that are under way.
  void block_signals() {
    std::ignore = std::signal(SIGCHLD, SIG_DFL);
    for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM}) {
      struct sigaction present{};
      if (sigaction(number, nullptr, &present) == 0 && present.sa_handler != SIG_IGN) {
        sigaddset(&signals_, number);
      }
    }
    sigprocmask(SIG_BLOCK, &signals_, nullptr);
  }

  // Gives a run that has ended. A signal to stop ends them all at once.
  pid_t await_child(int& status) {
    while (true) {
      const pid_t child = waitpid(-1, &status, WNOHANG);
      const timespec patience{.tv_sec = child == 0 ? kMostSeconds : 0};
      const int number = sigtimedwait(&signals_, nullptr, &patience);
      if (number > 0 && number != SIGCHLD) {
        is_stopped_ = true;
        for (const auto& [other, run] : running_) {
          if (other != child) {
            kill(other, SIGKILL);
          }
        }
      }
      if (child != 0) {
        return child;
      }
    }
  }

  void start(uint64_t seed) {
    if (free_cores_.empty()) {
      finish_one();
    }
    if (is_stopped_) {
      return;
    }
    // The name reaches packets, so its length is always the same.
    std::string folder = fmt::format("/dev/shm/stokefs-simulation-{:07}-XXXXXX", getpid());
    STOKEFS_CHECK(mkdtemp(folder.data()) != nullptr);
    const Run run{seed, folder, free_cores_.back()};
    free_cores_.pop_back();
    std::ignore = std::fflush(stdout);
    const pid_t child = fork();
    STOKEFS_CHECK(child >= 0);
    if (child == 0) {
      prepare_process(run.core);
      setenv("STOKEFS_LOOPS", seed % 4 == 0 ? "3" : "1", 1);
      std::ignore = std::setvbuf(stdout, nullptr, _IOLBF, 0);
      if (options_.swarm > 0) {
        run_swarm(seed, run.folder, options_.swarm);
      }
      run_scenario(seed, run.folder, options_.prints_trace);
    }
    running_[child] = run;
  }

  void finish_one() {
    int status = 0;
    const Run run = running_.extract(await_child(status)).mapped();
    free_cores_.push_back(run.core);
    const Result<std::string> report = read_small_file(run.folder / kReportName);
    std::filesystem::remove_all(run.folder);
    if (is_stopped_) {
      return;
    }
    if (!report) {
      report_failure(run.seed, WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "no report");
      return;
    }
    const std::vector<std::string_view> lines = split(*report, '\n');
    const std::string verdict(lines.front());
    if (status != 0) {
      report_failure(run.seed, verdict);
      return;
    }
    if (options_.runs_twice && verdicts_.try_emplace(run.seed, verdict).first->second != verdict) {
      report_failure(run.seed, "its two runs took different steps");
    }
    if (options_.prints_trace) {
      fmt::print("seed {} passed, with {}\n", run.seed, verdict);
    }
    for (const std::string_view line : std::span(lines).subspan(1)) {
      if (const size_t space = line.find(' '); space != std::string_view::npos) {
        counts_[std::string(line.substr(space + 1))] +=
            parse_number<uint64_t>(line.substr(0, space)).value_or(0);
      }
    }
  }

  void report_failure(uint64_t seed, std::string_view reason) {
    ++failures_;
    fmt::print("seed {0} FAILED: {1}\n  Replay it with: tests/run simulate --seed {0}\n", seed,
               reason);
  }

  Options options_;
  std::vector<std::optional<int>> free_cores_;
  std::map<pid_t, Run> running_;
  std::map<uint64_t, std::string> verdicts_;
  std::map<std::string, uint64_t> counts_;
  uint64_t failures_ = 0;
  sigset_t signals_{};
  bool is_stopped_ = false;
};

}  // namespace
}  // namespace stokefs::simulation

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape): that fails the run too.
  using namespace stokefs::simulation;
  const auto options = parse_options(std::span(words, count).subspan(1));
  if (!options) {
    fmt::print(stderr, "{}", kUsage);
    return 2;
  }
  return Runner(*options).run() ? 0 : 1;
}
