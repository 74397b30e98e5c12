// Does blocking work for an event loop, on other threads. Belongs to that loop, and its users bound
// the queue. Destroying it waits for work that has begun, and drops the rest and every callback.
#pragma once

#include "core/event_loop.h"
#include "core/thread_pool.h"

namespace stokefs {

class WorkPool {
 public:
  WorkPool(EventLoop& loop, size_t max_threads) : loop_(loop), threads_(max_threads) {}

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

  EventLoop& loop_;
  size_t unfinished_ = 0;
  Lifetime lifetime_;
  ThreadPool threads_;  // Last, since its threads use the rest.
};

}  // namespace stokefs
