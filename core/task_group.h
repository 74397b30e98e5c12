// Runs blocking tasks side by side, for threads that may block. A task's failure cancels the token,
// and after that no further task begins. Destroying it waits for tasks that have begun, and drops
// the rest. Thread-safe.
#pragma once

#include "core/cancel_token.h"
#include "core/thread_pool.h"

namespace stokefs {

class TaskGroup {
 public:
  using Task = std::function<Result<void>()>;

  TaskGroup(CancelToken& cancel_token, size_t max_threads)
      : cancel_token_(cancel_token), threads_(max_threads) {}

  // The caller bounds the queue.
  void submit(Task task);

  // Submits the task, or runs it here if many are waiting.
  Result<void> share(Task task);

  // Waits until no task is waiting or running. Not for tasks to call.
  Result<void> finish();

 private:
  CancelToken& cancel_token_;
  ThreadPool threads_;
};

// Turns an exception, such as for lack of memory, into an error.
Result<void> run_caught(const TaskGroup::Task& task);

}  // namespace stokefs
