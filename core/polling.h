// Waiting for what gives no notice, by asking again and again. It blocks.
#pragma once

#include <thread>

#include "core/backoff.h"

namespace stokefs {

// Whether the condition came true in time.
template <class Predicate>
bool poll_until(const Predicate& condition, Duration patience) {
  const Deadline deadline = Clock::now() + patience;
  Backoff backoff(200us, 20ms);
  while (!condition()) {
    if (Clock::now() >= deadline) {
      return false;
    }
    std::this_thread::sleep_for(backoff.next());
  }
  return true;
}

}  // namespace stokefs
