// One thread's I/O and timers, on io_uring or, where that is forbidden, on epoll.
//
// Only post() may be called from other threads. No completion runs inside the call that asked for
// it. Destroying the loop drops waiting completions unrun, so everything that uses a loop is
// destroyed before it, and after it has run for the last time or with its own work cancelled.
#pragma once

#include <sys/socket.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "core/clock.h"
#include "core/fd.h"
#include "core/result.h"

namespace stokefs {

using Action = std::function<void()>;

// Receives a byte count, or minus an errno. It must own whatever memory and descriptor its
// operation uses.
using Completion = std::function<void(int)>;

enum class Direction : uint8_t { in, out };

class EventLoop {
 public:
  // io_uring, unless it is refused or STOKEFS_IO=epoll is set.
  static Result<std::unique_ptr<EventLoop>> create();
  static Result<std::unique_ptr<EventLoop>> create_uring();
  static Result<std::unique_ptr<EventLoop>> create_epoll();

  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  virtual ~EventLoop();

  [[nodiscard]] virtual std::string_view name() const = 0;

  // A non-blocking descriptor may have one waiting operation in each direction. To end a socket's
  // operations early, shut it down.
  virtual void when_ready(int fd, Direction direction, Completion done) = 0;
  virtual void receive(int socket, MutableBytes into, Completion done) = 0;
  virtual void send(int socket, const msghdr& message, Completion done) = 0;

  virtual void read_file(int fd, MutableBytes into, uint64_t offset, Completion done) = 0;

  // Runs the action on the loop's thread, after those posted before. It takes no lock.
  void post(Action action);

  // Waits for one batch of events and handles it.
  void run_once();

  template <class Predicate>
  void run_until(const Predicate& finished) {
    while (!finished()) {
      run_once();
    }
  }

  void run_for(Duration time);

  // Calls start with a callback, and runs the loop until that has been called.
  template <class T, class Start>
  Result<T> await(const Start& start) {
    std::optional<Result<T>> outcome;
    start([&outcome](Result<T> result) { outcome.emplace(std::move(result)); });
    while (!outcome) {
      run_once();
    }
    return std::move(*outcome);
  }

 protected:
  explicit EventLoop(Fd wake) : wake_(std::move(wake)) {}

  // Waits at most `limit` for operations to finish, and runs their completions.
  virtual void poll(Duration limit) = 0;

 private:
  friend class Timer;
  using Timers = std::multimap<Deadline, class Timer*>;

  struct Posted {
    Action action;
    Posted* next = nullptr;
  };

  Posted* take_posted();
  void run_posted();

  Fd wake_;
  bool watching_wake_ = false;
  Timers timers_;
  std::atomic<Posted*> posted_ = nullptr;  // Newest first.
};

// Runs an action once, later, unless it is cancelled, restarted or destroyed first.
class Timer {
 public:
  explicit Timer(EventLoop& loop) : loop_(loop) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  void start(Duration delay, Action action);
  void cancel();
  [[nodiscard]] bool running() const { return place_.has_value(); }

 private:
  friend class EventLoop;

  EventLoop& loop_;
  std::optional<EventLoop::Timers::iterator> place_;
  Action action_;
};

// As a member, lets an object give out callbacks that do nothing once it is gone.
class Lifetime {
 public:
  Lifetime() = default;
  Lifetime(const Lifetime&) = delete;
  Lifetime& operator=(const Lifetime&) = delete;

  template <class Function>
  auto guard(Function function) const {
    return [alive = std::weak_ptr(token_), function = std::move(function)](auto&&... args) mutable {
      if (!alive.expired()) {
        function(std::forward<decltype(args)>(args)...);
      }
    };
  }

 private:
  std::shared_ptr<char> token_ = std::make_shared<char>();
};

}  // namespace stokefs
