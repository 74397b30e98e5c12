// The first failure of work that several threads do, which tells them all to stop. Thread-safe.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "core/event_loop.h"

namespace stokefs {

class CancelToken {
 public:
  // Passes the outcome on.
  template <class T>
  Result<T> note(Result<T> outcome) {
    if (!outcome) {
      cancel(outcome.error());
    }
    return outcome;
  }

  void cancel(const Error& error) {
    change([&] {
      if (!is_cancelled_.exchange(true)) {
        failure_ = error;
      }
    });
  }

  [[nodiscard]] bool is_cancelled() const { return is_cancelled_; }

  // Gives the failure, if there has been one.
  [[nodiscard]] Result<void> check() const {
    return is_cancelled_ ? wait([] { return true; }) : Result<void>();
  }

  // Runs an action that may make a waiter's condition true. Both run under one lock.
  template <class Change>
  void change(const Change& action) const {
    const std::scoped_lock lock(mutex_);
    action();
    changed_.notify_all();
  }

  // Each ends early, with the failure, if there is one.
  template <class Predicate>
  Result<void> wait(const Predicate& is_ready) const {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_cancelled_ || is_ready(); });
    return failure_;
  }

  Result<void> pause(Duration time) const {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, time, [&] { return is_cancelled_.load(); });
    return failure_;
  }

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::atomic<bool> is_cancelled_ = false;
  Result<void> failure_;
};

}  // namespace stokefs
