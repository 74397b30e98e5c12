// Shares a disk's reads, or its writes, among flows by their weights: the flow that has had least
// goes next. docs/security.md has the rules in words.
// Belongs to one event loop. Its users bound how much they have waiting.
#pragma once

#include <deque>

#include "core/event_loop.h"

namespace stokefs {

enum class Urgency : uint8_t { demand, ahead };

class FairQueue {
 public:
  // For one queue only.
  class Flow {
   public:
    double weight = 1;
    uint64_t bytes = 0;  // So far.
    Duration waited{};   // For how long it has had work waiting, up to its last turn.

   private:
    friend class FairQueue;

    struct Waiting {
      uint64_t bytes;
      Action work;
    };

    [[nodiscard]] bool is_waiting() const { return !demand_.empty() || !ahead_.empty(); }
    Waiting take_next();

    double served_ = 0;  // Bytes for each unit of weight, on the queue's scale.
    std::deque<Waiting> demand_;
    std::deque<Waiting> ahead_;
    uint64_t passing_bytes_ = 0;  // Of demand, while the first of `ahead_` has waited.
    Deadline waiting_since_;
  };
  using SharedFlow = std::shared_ptr<Flow>;

  // While flows compete, it has `window_bytes` under way at once: enough to keep the disk busy.
  FairQueue(EventLoop& loop, std::optional<uint64_t> bytes_per_s, uint64_t window_bytes)
      : bytes_per_s_(bytes_per_s), window_bytes_(window_bytes), timer_(loop) {}

  void set_window(uint64_t bytes) { window_bytes_ = bytes; }

  // Runs the work inside the call if it need not wait. It is under way until finish() is called.
  void admit(const SharedFlow& flow, Urgency urgency, uint64_t bytes, Action work);
  void finish(uint64_t bytes);

  // In its place, for work that nobody waits for any more. That costs the flow nothing.
  void skip(Flow& flow, uint64_t bytes);

  [[nodiscard]] uint64_t waiting_bytes() const { return waiting_bytes_; }

 private:
  [[nodiscard]] bool has_room(Deadline now) const;
  void begin(Flow& flow, uint64_t bytes, Deadline now);
  void release();

  std::optional<uint64_t> bytes_per_s_;
  uint64_t window_bytes_;
  uint64_t open_bytes_ = 0;
  uint64_t waiting_bytes_ = 0;
  Deadline paid_until_;

  std::vector<SharedFlow> waiting_;
  double floor_ = 0;  // Where the last turn began, and where the furthest has ended.
  double front_ = 0;
  uint64_t overtaking_bytes_ = 0;  // Since the last turn.
  const Flow* last_flow_ = nullptr;
  Deadline contested_until_;
  bool is_releasing_ = false;
  Timer timer_;
};

}  // namespace stokefs
