// A killed worker cannot always be waited for: a thread of it may sleep in the kernel on a page
// that one of its own unanswered reads has locked. So its death is noticed through a robust mutex
// that its main thread held, and requests are resent to its successor until it has been reaped.
#include "fs/mount/supervisor.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "core/log.h"
#include "core/signals.h"

namespace stokefs {
namespace {

constexpr Duration kResendInterval = 10ms;
constexpr Duration kMaxResendInterval =
    10s;  // Each resend doubles up on the requests that are slow.
constexpr Duration kSignalInterval = 100ms;
constexpr Duration kWorkerStopTime = 3s;

// A request that crashes one worker would crash each that it is resent to.
constexpr int kMaxCrashesInARow = 5;
constexpr Duration kHealthyTime = 10s;

enum class Ending : uint8_t { none, finished, failed };

class Child {
 public:
  static Result<std::unique_ptr<Child>> start(const std::function<Result<void>()>& work) {
    void* memory =
        mmap(nullptr, sizeof(Life), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
      return os_error(errno, "cannot start a worker");
    }
    auto worker = std::make_unique<Child>(memory);
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
      return os_error(errno, "cannot start a worker");
    }
    const Fd reading(ends[0]);
    Fd writing(ends[1]);
    const pid_t parent = getpid();
    std::ignore = std::fflush(nullptr);
    worker->pid_ = fork();
    if (worker->pid_ == 0) {
      pthread_mutex_lock(&worker->life_->held);
      writing = Fd();
      worker->live(parent, work);
    }
    if (worker->pid_ < 0) {
      return os_error(errno, "cannot start a worker");
    }
    writing = Fd();
    char none = 0;
    std::ignore = read(reading.get(), &none, 1);  // Ends once it holds the mutex, or is dead.
    return worker;
  }

  explicit Child(void* memory) : life_(new(memory) Life) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&life_->held, &attributes);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { munmap(life_, sizeof(Life)); }

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] Ending ending() const { return life_->ending; }

  [[nodiscard]] bool ends_within(Duration time) const {
    const Duration until = std::chrono::system_clock::now().time_since_epoch() + time;
    const timespec limit{.tv_sec = until / 1s, .tv_nsec = (until % 1s) / 1ns};
    if (pthread_mutex_timedlock(&life_->held, &limit) == ETIMEDOUT) {
      return false;
    }
    pthread_mutex_unlock(&life_->held);
    return true;
  }

 private:
  struct Life {
    pthread_mutex_t held{};
    std::atomic<Ending> ending = Ending::none;
  };

  [[noreturn]] void live(pid_t parent, const std::function<Result<void>()>& work) const {
    prctl(PR_SET_PDEATHSIG, private_stop_signal());
    const Result<void> outcome = getppid() == parent ? work() : Result<void>();
    if (!outcome) {
      log::error("{}", outcome.error().message);
    }
    life_->ending = outcome ? Ending::finished : Ending::failed;
    std::exit(outcome ? 0 : 1);
  }

  Life* life_;
  pid_t pid_ = 0;
};

class Supervisor {
 public:
  explicit Supervisor(const Supervision& job) : job_(job) {}

  Result<void> run() {
    job_.on_ready();
    while (true) {
      const auto worker = TRY(Child::start(job_.work));
      const Deadline started = Clock::now();
      TRY(watch(*worker));
      if (stop_by_ || worker->ending() == Ending::finished) {
        waitpid(worker->pid(), nullptr, worker->ending() == Ending::finished ? 0 : WNOHANG);
        return {};
      }
      crashes_ = Clock::now() - started > kHealthyTime ? 0 : crashes_;
      log::warning("the worker (process {}) died; starting another", worker->pid());
      unreaped_.push_back(worker->pid());
      next_resend_ = last_death_ = Clock::now();
      job_.on_restart();
    }
  }

 private:
  // Returns when the worker has ended.
  Result<void> watch(const Child& worker) {
    do {
      if (const auto tended = tend_the_dead(); !tended) {
        kill(worker.pid(), private_stop_signal());
        return tended.error();
      }
      if (take_stop_signal() && !stop_by_) {
        stop_by_ = Clock::now() + kWorkerStopTime;
        kill(worker.pid(), private_stop_signal());
      } else if (stop_by_ && Clock::now() > *stop_by_) {
        kill(worker.pid(), SIGKILL);
      }
    } while (!worker.ends_within(unreaped_.empty() ? kSignalInterval : kResendInterval));
    return {};
  }

  Result<void> tend_the_dead() {
    if (unreaped_.empty()) {
      return {};
    }
    const size_t reaped = std::erase_if(unreaped_, [this](pid_t pid) {
      int status = 0;
      if (waitpid(pid, &status, WNOHANG) == 0) {
        return false;
      }
      crashes_ += WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL ? 0 : 1;
      return true;
    });
    if (crashes_ >= kMaxCrashesInARow) {
      return fail(Errc::io, "its worker failed {} times in a row", crashes_);
    }
    const Deadline now = Clock::now();
    if (reaped == 0 && now < next_resend_) {
      return {};
    }
    next_resend_ = now + std::min(now - last_death_, kMaxResendInterval);
    job_.resend();
    return {};
  }

  const Supervision& job_;
  std::vector<pid_t> unreaped_;
  Deadline last_death_;
  Deadline next_resend_;
  int crashes_ = 0;
  std::optional<Deadline> stop_by_;
};

}  // namespace

Result<void> supervise(const Supervision& job) {
  return Supervisor(job).run();
}

}  // namespace stokefs
