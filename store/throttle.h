// Lets work begin no faster than a rate, in order of arrival.
// Belongs to one event loop. Its users bound how much they have waiting.
#pragma once

#include <deque>

#include "core/event_loop.h"

namespace stokefs {

class Throttle {
 public:
  Throttle(EventLoop& loop, std::optional<uint64_t> bytes_per_s)
      : bytes_per_s_(bytes_per_s), timer_(loop) {}

  // Runs the work inside the call if it need not wait.
  template <class Work>
  void admit(uint64_t bytes, Work work) {
    if (!bytes_per_s_) {
      work();
      return;
    }
    waiting_.emplace_back(
        std::chrono::ceil<Duration>(1.0s * static_cast<double>(bytes) / *bytes_per_s_),
        std::move(work));
    if (waiting_.size() == 1) {
      release();
    }
  }

 private:
  // How much of a lull can be made up for afterwards.
  static constexpr Duration kBurstTime = 100ms;

  void release() {
    while (!waiting_.empty()) {
      const Deadline now = Clock::now();
      if (now < paid_until_) {
        timer_.start(paid_until_ - now, [this] { release(); });
        return;
      }
      const auto [cost, work] = std::move(waiting_.front());
      waiting_.pop_front();
      paid_until_ = std::max(paid_until_, now - kBurstTime) + cost;
      work();
    }
  }

  std::optional<uint64_t> bytes_per_s_;
  Deadline paid_until_;
  std::deque<std::pair<Duration, Action>> waiting_;
  Timer timer_;
};

}  // namespace stokefs
