#include "core/event_loop.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <cstdlib>

#include "core/log.h"
#include "core/text.h"

namespace stokefs {

Result<std::unique_ptr<EventLoop>> EventLoop::create() {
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

void EventLoop::post(Action action) {
  const std::scoped_lock lock(posted_mutex_);
  posted_.push_back(std::move(action));
  if (posted_.size() == 1) {
    eventfd_write(wake_.get(), 1);
  }
}

void EventLoop::run_posted() {
  watching_wake_ = false;
  eventfd_t count = 0;
  eventfd_read(wake_.get(), &count);
  std::vector<Action> actions;
  {
    const std::scoped_lock lock(posted_mutex_);
    actions.swap(posted_);
  }
  for (Action& action : actions) {
    std::exchange(action, nullptr)();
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
