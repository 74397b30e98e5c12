// Hands one outcome from an event loop to a thread that waits for it.
#pragma once

#include <semaphore.h>

#include <atomic>

#include "core/event_loop.h"

namespace stokefs {

constexpr Duration kNoLimit = 24h * 365 * 100;

// On a semaphore, since a wait on a condition variable does not end for a signal.
template <class T>
class Waiter {
 public:
  Waiter() { sem_init(&semaphore_, 0, 0); }
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;
  ~Waiter() { sem_destroy(&semaphore_); }

  void give(Result<T> outcome) {
    outcome_ = std::move(outcome);
    is_given_ = true;
    sem_post(&semaphore_);
  }

  // Gives 0 once there is an outcome; else EAGAIN, or if that is allowed EINTR.
  int wait(bool is_interruptible, Duration limit = kNoLimit) {
    const Duration end = (Clock::now() + limit).time_since_epoch();
    const timespec until{.tv_sec = end / 1s, .tv_nsec = end % 1s / 1ns};
    while (!is_given_) {
      if (sem_clockwait(&semaphore_, CLOCK_MONOTONIC, &until) != 0 &&
          (errno != EINTR || is_interruptible)) {
        return errno == EINTR ? EINTR : EAGAIN;
      }
    }
    return 0;
  }

  [[nodiscard]] bool is_given() const { return is_given_; }
  [[nodiscard]] const Result<T>& outcome() const { return outcome_; }
  Result<T> take() { return std::move(outcome_); }

 private:
  sem_t semaphore_{};
  std::atomic<bool> is_given_ = false;
  Result<T> outcome_ = Error();
};

}  // namespace stokefs
