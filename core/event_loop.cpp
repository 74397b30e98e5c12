#include "core/event_loop.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <cstdlib>

#include "core/log.h"
#include "core/loop_pool.h"
#include "core/text.h"

namespace stokefs {

Result<std::unique_ptr<EventLoop>> EventLoop::create() {
  TRY(LoopPool::fixed_size());
  const char* setting = std::getenv("STOKEFS_IO");
  const std::string_view wanted = setting == nullptr ? "" : setting;
  if (wanted == "epoll") {
    return create_epoll();
  }
  if (!wanted.empty() && wanted != "io_uring") {
    return fail(Errc::invalid, "STOKEFS_IO is {}.\nSet it to epoll or io_uring, or unset it.",
                quote(wanted));
  }
  auto loop = create_uring();
  if (loop) {
    return loop;
  }
  static std::once_flag told;
  std::call_once(told, [&] { log::info("{}; using epoll", loop.error().message); });
  return create_epoll();
}

EventLoop::~EventLoop() {
  while (Posted* each = take_posted()) {
    while (each != nullptr) {
      delete std::exchange(each, each->next);
    }
  }
}

// Only the first of a batch wakes the loop, and nothing else does. So the loop cannot take a batch,
// and be destroyed, before that has happened.
void EventLoop::post(Action action) {
  auto* const posted = new Posted{std::move(action)};
  Posted* before = nullptr;
  while (!posted_.compare_exchange_weak(before, posted)) {
    posted->next = before;
  }
  if (before == nullptr) {
    eventfd_write(wake_.get(), 1);
  }
}

// Oldest first.
EventLoop::Posted* EventLoop::take_posted() {
  Posted* oldest = nullptr;
  for (Posted* each = posted_.exchange(nullptr); each != nullptr;) {
    oldest = std::exchange(each, std::exchange(each->next, oldest));
  }
  return oldest;
}

void EventLoop::run_posted() {
  watching_wake_ = false;
  eventfd_t count = 0;
  if (eventfd_read(wake_.get(), &count) != 0) {
    return;
  }
  for (Posted* each = take_posted(); each != nullptr;) {
    const std::unique_ptr<Posted> posted(std::exchange(each, each->next));
    posted->action();
  }
}

void EventLoop::run_once() {
  if (!std::exchange(watching_wake_, true)) {
    when_ready(wake_.get(), Direction::in, [this](int) { run_posted(); });
  }
  const Duration limit = timers_.empty() ? 1h : timers_.begin()->first - Clock::now();
  poll(std::max(limit, Duration::zero()));

  const Deadline now = Clock::now();
  while (!timers_.empty() && timers_.begin()->first <= now) {
    Timer& timer = *timers_.begin()->second;
    const Action action = std::move(timer.action_);
    timer.cancel();
    action();
  }
}

void EventLoop::run_for(Duration time) {
  Timer timer(*this);
  timer.start(time, [] {});
  run_until([&] { return !timer.running(); });
}

void Timer::start(Duration delay, Action action) {
  cancel();
  action_ = std::move(action);
  place_ = loop_.timers_.emplace(Clock::now() + delay, this);
}

void Timer::cancel() {
  if (place_) {
    loop_.timers_.erase(*place_);
    place_.reset();
    action_ = nullptr;
  }
}

}  // namespace stokefs
