#include "core/work_pool.h"

#include <csignal>

namespace stokefs {

WorkPool::~WorkPool() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) {
    thread.join();
  }
}

void WorkPool::enqueue(Job job) {
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  changed_.notify_one();
  if (++unfinished_ > threads_.size() && threads_.size() < max_threads_) {
    threads_.emplace_back([this] { serve(); });
  }
}

void WorkPool::serve() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);  // Signals are for the loop's thread.

  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
    if (stopping_) {
      return;
    }
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();

    job.work();
    loop_.post(lifetime_.guard([this, job = std::move(job)] {
      --unfinished_;
      job.done();
    }));
  }
}

}  // namespace stokefs
