// Runs any number of actions, each once and later, unless it is destroyed first. Belongs to one
// event loop.
#pragma once

#include <list>

#include "core/event_loop.h"

namespace stokefs {

class TimerSet {
 public:
  explicit TimerSet(EventLoop& loop) : loop_(loop) {}

  void after(Duration delay, Action action) {
    const auto timer = timers_.emplace(timers_.end(), loop_);
    timer->start(delay, [this, timer, action = std::move(action)] {
      timers_.erase(timer);
      action();
    });
  }

 private:
  EventLoop& loop_;
  std::list<Timer> timers_;
};

}  // namespace stokefs
