// Times to wait between attempts, each twice the last, up to a limit. For one thread.
#pragma once

#include <algorithm>
#include <utility>

#include "core/clock.h"
#include "core/id.h"

namespace stokefs {

// From half of the time to all of it, so that those who have failed together do not retry together.
inline Duration with_jitter(Duration time) {
  return time - Duration(Id::random().low % ((time.count() / 2) + 1));
}

class Backoff {
 public:
  constexpr Backoff(Duration first, Duration longest)
      : first_(std::min(first, longest)), longest_(longest), next_(first_) {}

  Duration next() { return std::exchange(next_, std::min(2 * next_, longest_)); }

  // What next() will give.
  [[nodiscard]] Duration peek() const { return next_; }

  void reset() { next_ = first_; }

 private:
  Duration first_;
  Duration longest_;
  Duration next_;
};

}  // namespace stokefs
