// Threads that do blocking work for an event loop.
// Belongs to that loop. Its users bound the queue; threads start as they are needed.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "core/event_loop.h"

namespace stokefs {

class WorkPool {
 public:
  WorkPool(EventLoop& loop, size_t max_threads) : loop_(loop), max_threads_(max_threads) {}

  // Waits for work that has begun, and drops the rest and every callback.
  ~WorkPool();

  // Runs `work` on a pool thread and then `done` on the loop. Both are destroyed on the loop.
  template <class T>
  void submit(std::function<Result<T>()> work, Callback<T> done) {
    auto outcome = std::make_shared<std::optional<Result<T>>>();
    enqueue({[outcome, work = std::move(work)] { outcome->emplace(work()); },
             [outcome, done = std::move(done)] { done(std::move(**outcome)); }});
  }

  // Work submitted whose callback has not run.
  [[nodiscard]] size_t unfinished() const { return unfinished_; }

 private:
  struct Job {
    Action work;
    Action done;
  };

  void enqueue(Job job);
  void serve();

  EventLoop& loop_;
  size_t max_threads_;
  size_t unfinished_ = 0;
  Lifetime lifetime_;
  std::vector<std::thread> threads_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  bool stopping_ = false;
};

}  // namespace stokefs
