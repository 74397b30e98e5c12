#include "core/future.h"

namespace stokefs {

Latch::Latch(const CancelToken* cancel_token)
    : cancel_token_(cancel_token != nullptr ? *cancel_token : never_cancelled_) {
  sem_init(&semaphore_, 0, 0);
}

Latch::~Latch() {
  sem_destroy(&semaphore_);
}

void Latch::set() {
  cancel_token_.change([this] { is_set_ = true; });
  sem_post(&semaphore_);
}

Result<void> Latch::wait() const {
  return cancel_token_.wait([this] { return is_set(); });
}

int Latch::wait_for(Duration limit, bool is_interruptible) {
  const Duration end = (Clock::now() + limit).time_since_epoch();
  const timespec until{.tv_sec = end / 1s, .tv_nsec = end % 1s / 1ns};
  while (!is_set_) {
    if (sem_clockwait(&semaphore_, CLOCK_MONOTONIC, &until) != 0 &&
        (errno != EINTR || is_interruptible)) {
      return errno == EINTR ? EINTR : EAGAIN;
    }
  }
  return 0;
}

}  // namespace stokefs
