// Further event loops, each on a thread of its own, that take the work on large buffers from one
// owning loop. As many are in use as their CPU time warrants, up to the cores that the process may
// use; or exactly STOKEFS_LOOPS, if that is set. Belongs to the owning loop, which is number 0.
// Destroy it after all that has given its loops work.
#pragma once

#include "core/event_loop.h"

namespace stokefs {

// With fewer bytes than this, handing work to another loop costs about as much as doing it.
constexpr size_t kLeastSharedBytes = 256 * kKiB;

class LoopPool {
 public:
  // What STOKEFS_LOOPS says, or 0 if it is not set.
  static Result<size_t> fixed_size();

  explicit LoopPool(EventLoop& owner);
  ~LoopPool();

  // The number of the loop for the next piece of work. Each kind of work keeps its own `turn`.
  size_t next(size_t& turn);

  [[nodiscard]] EventLoop& loop(size_t number) const;

  // How many are in use now.
  [[nodiscard]] size_t size() const { return size_; }

 private:
  struct Helper;

  void measure(Deadline now);
  void resize(size_t wanted);

  EventLoop& owner_;
  size_t fixed_size_;
  size_t max_size_;
  size_t size_ = 1;
  std::vector<std::unique_ptr<Helper>> helpers_;

  Deadline measured_;
  Duration owner_cpu_time_{};
  unsigned owner_turns_ = 0;
  unsigned owner_share_;  // It has other work too, and so may pass on some of its turns.
};

}  // namespace stokefs
