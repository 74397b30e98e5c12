// Runs an event loop on a thread that takes no signals. Other threads reach the loop with post().
// Destroying it runs what has been posted, stops the loop and joins the thread, so make
// it after all that uses the loop.
#pragma once

#include <thread>

#include "core/future.h"

namespace stokefs {

class LoopThread {
 public:
  // Runs the loop until the LoopThread is destroyed.
  using Run = std::function<void(EventLoop&)>;

  // Makes a loop and what uses it, calls `run` once, and tidies up. Or it fails before `run`.
  using Body = std::function<Result<void>(const Run& run)>;

  LoopThread() = default;

  // For a loop on epoll. An io_uring's operations belong to the thread that submitted them, so a
  // loop that may have one is made by a Body.
  explicit LoopThread(EventLoop& loop);

  LoopThread(const LoopThread&) = delete;
  LoopThread& operator=(const LoopThread&) = delete;
  ~LoopThread();

  // Calls `body` on the thread, and returns when that has called `run` or failed.
  Result<void> start(Body body);

  // Once it has started.
  [[nodiscard]] EventLoop& loop() const { return *loop_; }

 private:
  EventLoop* loop_ = nullptr;
  bool is_stopping_ = false;
  std::mutex stop_mutex_;  // Held while the stop is posted, so that the loop outlasts that call.
  std::thread thread_;
};

}  // namespace stokefs
