#include "store/server/fair_queue.h"

#include <algorithm>

#include "core/buffer.h"

namespace stokefs {
namespace {

// How much of a lull can be made up for afterwards: by the queue, and by a flow of weight 1.
constexpr Duration kBurstTime = 100ms;
constexpr double kCreditBytes = 8 * kMiB;

constexpr uint64_t kMaxOvertakingBytes = 32 * kMiB;
constexpr uint64_t kDemandBytesPerByteAhead = 15;
constexpr uint64_t kWindowsWhenAlone = 4;
constexpr Duration kContestTime = 1s;

// Of the window. Small reads are limited by their number.
uint64_t room_for(uint64_t bytes) {
  return std::max(bytes, 32 * kKiB);
}

double cost_of(uint64_t bytes, double weight) {
  return static_cast<double>(std::max<uint64_t>(bytes, kPageBytes)) / weight;
}

Duration time_for(uint64_t bytes, std::optional<uint64_t> bytes_per_s) {
  return bytes_per_s ? std::chrono::ceil<Duration>(1.0s * static_cast<double>(bytes) / *bytes_per_s)
                     : Duration();
}

}  // namespace

FairQueue::Flow::Waiting FairQueue::Flow::take_next() {
  const bool is_ahead =
      demand_.empty() || (!ahead_.empty() && passing_bytes_ >= kDemandBytesPerByteAhead *
                                                                   room_for(ahead_.front().bytes));
  std::deque<Waiting>& from = is_ahead ? ahead_ : demand_;
  Waiting next = std::move(from.front());
  from.pop_front();
  passing_bytes_ = is_ahead || ahead_.empty() ? 0 : passing_bytes_ + room_for(next.bytes);
  return next;
}

void FairQueue::admit(const SharedFlow& flow, Urgency urgency, uint64_t bytes, Action work) {
  const Deadline now = Clock::now();
  if (const Flow* last = std::exchange(last_flow_, flow.get());
      last != nullptr && last != last_flow_) {
    contested_until_ = now + kContestTime;
  }
  const bool was_waiting = flow->is_waiting();
  if (!was_waiting) {
    flow->served_ = std::max(flow->served_, floor_ - kCreditBytes);
  }
  // A flow that is behind does not wait for a turn, or one that asks for little at a time would
  // lose a turn of another's to each request. The others wait the longer for it.
  if (now < contested_until_ && !was_waiting &&
      flow->served_ + cost_of(bytes, flow->weight) <= front_ &&
      overtaking_bytes_ + bytes <= kMaxOvertakingBytes &&
      (!waiting_.empty() || !has_room(now) || now < paid_until_)) {
    overtaking_bytes_ += bytes;
    begin(*flow, bytes, now);
    work();
    return;
  }
  (urgency == Urgency::demand ? flow->demand_ : flow->ahead_).push_back({bytes, std::move(work)});
  waiting_bytes_ += bytes;
  if (!was_waiting) {
    flow->waiting_since_ = now;
    waiting_.push_back(flow);
  }
  release();
}

void FairQueue::finish(uint64_t bytes) {
  open_bytes_ -= room_for(bytes);
  release();
}

void FairQueue::skip(Flow& flow, uint64_t bytes) {
  flow.bytes -= bytes;
  flow.served_ -= cost_of(bytes, flow.weight);
  paid_until_ -= time_for(bytes, bytes_per_s_);
  finish(bytes);
}

bool FairQueue::has_room(Deadline now) const {
  return open_bytes_ < window_bytes_ * (now < contested_until_ ? 1 : kWindowsWhenAlone);
}

void FairQueue::begin(Flow& flow, uint64_t bytes, Deadline now) {
  flow.bytes += bytes;
  flow.served_ += cost_of(bytes, flow.weight);
  open_bytes_ += room_for(bytes);
  paid_until_ = std::max(paid_until_, now - kBurstTime) + time_for(bytes, bytes_per_s_);
}

void FairQueue::release() {
  if (waiting_.empty() || std::exchange(is_releasing_, true)) {
    return;
  }
  for (Deadline now = Clock::now(); !waiting_.empty() && has_room(now); now = Clock::now()) {
    if (now < paid_until_) {
      timer_.start(paid_until_ - now, [this] { release(); });
      break;
    }
    const auto place = std::ranges::min_element(
        waiting_, {}, [](const SharedFlow& each) { return each->served_; });
    const SharedFlow flow = std::move(*place);
    const Flow::Waiting next = flow->take_next();
    if (flow->is_waiting()) {
      *place = flow;
    } else {
      waiting_.erase(place);
    }
    waiting_bytes_ -= next.bytes;
    flow->waited += now - std::exchange(flow->waiting_since_, now);
    floor_ = std::max(floor_, flow->served_);
    begin(*flow, next.bytes, now);
    front_ = std::max(front_, flow->served_);
    overtaking_bytes_ = 0;
    next.work();
  }
  is_releasing_ = false;
}

}  // namespace stokefs
