// Threads that run blocking actions, oldest first. They start as they are needed, and take no
// signals. Thread-safe.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace stokefs {

class ThreadPool {
 public:
  explicit ThreadPool(size_t max_threads) : max_threads_(max_threads) {}

  // Waits for actions that have begun, and drops the rest.
  ~ThreadPool();

  // The caller bounds the queue. If the system refuses a thread, the pool makes do with those that
  // it has. If it has none, the action is dropped and std::system_error is thrown.
  void submit(std::function<void()> action);

  // Actions that have not begun.
  [[nodiscard]] size_t waiting() const;

  // Waits until every action has run and been destroyed. Not for actions to call.
  void wait_until_idle();

 private:
  void serve();

  size_t max_threads_;
  mutable std::mutex mutex_;
  std::condition_variable has_action_;
  std::condition_variable is_idle_;
  std::deque<std::function<void()>> actions_;
  size_t running_ = 0;
  bool is_stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace stokefs
