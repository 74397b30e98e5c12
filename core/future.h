// The outcome of work on another thread, usually an event loop's, for a thread that may block.
// Copies share one outcome. Any thread may give it, and one thread at a time waits for it.
#pragma once

#include <semaphore.h>

#include "core/cancel_token.h"

namespace stokefs {

constexpr Duration kNoLimit = 24h * 365 * 100;

template <class T>
class Future {
 public:
  // A token must outlive the call of the promise.
  explicit Future(const CancelToken* cancel_token = nullptr)
      : state_(std::make_shared<State>(cancel_token)) {}

  // Gives the future its outcome. It is called once at most, and may outlive the future.
  [[nodiscard]] Callback<T> promise() const {
    return [state = state_](Result<T> outcome) {
      state->outcome = std::move(outcome);
      state->cancel_token.change([&] { state->is_ready = true; });
      sem_post(&state->semaphore);
    };
  }

  // Waits, and moves the outcome out. Once the token is cancelled, it gives that failure instead.
  Result<T> get() const {
    TRY(state_->cancel_token.wait([this] { return is_ready(); }));
    return std::move(state_->outcome);
  }

  // Likewise, but it gives a copy, so it may be called again.
  Result<T> wait() const {
    TRY(state_->cancel_token.wait([this] { return is_ready(); }));
    return state_->outcome;
  }

  // Gives 0 once it is ready, EAGAIN at the limit, or EINTR if that is allowed and a signal's
  // handler has run. It does not heed the token.
  [[nodiscard]] int wait_for(Duration limit, bool is_interruptible = false) const {
    const Duration end = (Clock::now() + limit).time_since_epoch();
    const timespec until{.tv_sec = end / 1s, .tv_nsec = end % 1s / 1ns};
    while (!is_ready()) {
      if (sem_clockwait(&state_->semaphore, CLOCK_MONOTONIC, &until) != 0 &&
          (errno != EINTR || is_interruptible)) {
        return errno == EINTR ? EINTR : EAGAIN;
      }
    }
    return 0;
  }

  [[nodiscard]] bool is_ready() const { return state_->is_ready; }

 private:
  struct State {
    explicit State(const CancelToken* given)
        : cancel_token(given != nullptr ? *given : never_cancelled) {
      sem_init(&semaphore, 0, 0);
    }
    ~State() { sem_destroy(&semaphore); }

    CancelToken never_cancelled;
    const CancelToken& cancel_token;
    sem_t semaphore{};  // Only for wait_for, since no signal ends a wait on a condition variable.
    std::atomic<bool> is_ready = false;
    Result<T> outcome = Error();
  };

  std::shared_ptr<State> state_;
};

}  // namespace stokefs
