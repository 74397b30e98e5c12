// A killed worker cannot always be waited for: a thread of it may sleep in the kernel on a page
// that one of its own unanswered reads has locked. So its death is noticed through a robust mutex
// that its main thread held, and requests are resent to its successor until it has been reaped.
#include "fs/mount/supervisor.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "core/child_process.h"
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

class WorkerProcess {
 public:
  static Result<std::unique_ptr<WorkerProcess>> start(const std::function<Result<void>()>& work) {
    void* memory =
        mmap(nullptr, sizeof(Life), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
      return os_error(errno, "cannot start a worker");
    }
    auto worker = std::make_unique<WorkerProcess>(memory);
    Pipe started = TRY(Pipe::open());
    const auto live = [&, life = worker->life_]() -> int {
      pthread_mutex_lock(&life->held);
      started.writing = Fd();
      const Result<void> outcome = work();
      if (!outcome) {
        log::error("{}", outcome.error().message);
      }
      life->has_finished = static_cast<bool>(outcome);
      std::exit(outcome ? 0 : 1);
    };
    std::ignore = std::fflush(nullptr);
    const StopPolicy stop{.signal = private_stop_signal(), .follows_parent = true};
    worker->process_ = TRY(ChildProcess::fork(stop, live));
    started.drain();  // Ends once it holds the mutex, or is dead.
    return worker;
  }

  explicit WorkerProcess(void* memory) : life_(new(memory) Life) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&life_->held, &attributes);
  }
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess() { munmap(life_, sizeof(Life)); }

  [[nodiscard]] ChildProcess& process() { return process_; }
  [[nodiscard]] bool has_finished() const { return life_->has_finished; }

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
    std::atomic<bool> has_finished = false;
  };

  Life* life_;
  ChildProcess process_;
};

class Supervisor {
 public:
  explicit Supervisor(const Supervision& job) : job_(job) {}

  Result<void> run() {
    job_.on_ready();
    while (true) {
      const auto worker = TRY(WorkerProcess::start(job_.work));
      const Deadline started = Clock::now();
      TRY(watch(*worker));
      if (worker->has_finished()) {
        worker->process().wait();
      }
      if (stop_by_ || worker->has_finished()) {
        return {};
      }
      crashes_ = Clock::now() - started > kHealthyTime ? 0 : crashes_;
      log::warning("the worker (process {}) died; starting another", worker->process().pid());
      unreaped_.push_back(std::move(worker->process()));
      next_resend_ = last_death_ = Clock::now();
      job_.on_restart();
    }
  }

 private:
  // Returns when the worker has ended.
  Result<void> watch(WorkerProcess& worker) {
    do {
      TRY(tend_the_dead());
      if (take_stop_signal() && !stop_by_) {
        stop_by_ = Clock::now() + kWorkerStopTime;
        worker.process().ask_to_stop();
      } else if (stop_by_ && Clock::now() > *stop_by_) {
        worker.process().signal(SIGKILL);
      }
    } while (!worker.ends_within(unreaped_.empty() ? kSignalInterval : kResendInterval));
    return {};
  }

  Result<void> tend_the_dead() {
    if (unreaped_.empty()) {
      return {};
    }
    const size_t reaped = std::erase_if(unreaped_, [this](ChildProcess& dead) {
      if (!dead.status()) {
        return false;
      }
      crashes_ += dead.fatal_signal() == SIGKILL ? 0 : 1;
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
  std::vector<ChildProcess> unreaped_;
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
