#include "core/loop_thread.h"

#include <csignal>

namespace stokefs {
namespace {

// A thread that starts meanwhile has the signals blocked from its first instruction.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int crash : {SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {  // So that a crash is reported.
      sigdelset(&blocked, crash);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

LoopThread::LoopThread(EventLoop& loop) {
  std::ignore = start([&loop](const Run& run) {
    run(loop);
    return Result<void>();
  });
}

LoopThread::~LoopThread() {
  if (loop_ != nullptr) {
    const std::scoped_lock lock(stop_mutex_);
    loop_->post([this] { is_stopping_ = true; });
  }
  if (thread_.joinable()) {
    thread_.join();
  }
}

Result<void> LoopThread::start(Body body) {
  const Future<void> started;
  {
    const BlockedSignals blocked;
    thread_ = std::thread([this, body = std::move(body), report = started.promise()] {
      const Result<void> outcome = body([&](EventLoop& loop) {
        loop_ = &loop;
        report({});
        loop.run_until([this] { return is_stopping_; });
        const std::scoped_lock stop_has_been_posted(stop_mutex_);
      });
      if (loop_ == nullptr) {
        report(outcome);
      }
    });
  }
  return started.get();
}

}  // namespace stokefs
