#include "core/thread_pool.h"

#include <csignal>
#include <system_error>

namespace stokefs {

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  has_action_.notify_all();
  for (std::thread& thread : threads_) {
    thread.join();
  }
}

void ThreadPool::submit(std::function<void()> action) {
  {
    const std::scoped_lock lock(mutex_);
    if (is_stopping_) {
      return;
    }
    if (actions_.size() + running_ >= threads_.size() && threads_.size() < max_threads_) {
      try {
        threads_.emplace_back([this] { serve(); });
      } catch (const std::system_error&) {
        if (threads_.empty()) {
          throw;
        }
      }
    }
    actions_.push_back(std::move(action));
  }
  has_action_.notify_one();
}

size_t ThreadPool::waiting() const {
  const std::scoped_lock lock(mutex_);
  return actions_.size();
}

void ThreadPool::wait_until_idle() {
  std::unique_lock lock(mutex_);
  is_idle_.wait(lock, [this] { return actions_.empty() && running_ == 0; });
}

void ThreadPool::serve() {
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int crash : {SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {  // So that a sanitizer can report it.
    sigdelset(&blocked, crash);
  }
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);

  std::unique_lock lock(mutex_);
  while (true) {
    has_action_.wait(lock, [this] { return is_stopping_ || !actions_.empty(); });
    if (is_stopping_) {
      return;
    }
    std::function<void()> action = std::move(actions_.front());
    actions_.pop_front();
    ++running_;
    lock.unlock();
    action();
    action = nullptr;
    lock.lock();
    if (--running_ == 0 && actions_.empty()) {
      is_idle_.notify_all();
    }
  }
}

}  // namespace stokefs
