// Threads that run blocking tasks, oldest first, for other threads that may block. A task's failure
// cancels the token, and after that no further task begins. Thread-safe.
#pragma once

#include <deque>
#include <thread>
#include <vector>

#include "core/cancel_token.h"

namespace stokefs {

class TaskGroup {
 public:
  using Task = std::function<Result<void>()>;

  // Threads start as they are needed.
  TaskGroup(CancelToken& cancel_token, size_t max_threads)
      : cancel_token_(cancel_token), max_threads_(max_threads) {}

  // Waits for tasks that have begun, and drops the rest.
  ~TaskGroup();

  // The caller bounds the queue.
  void submit(Task task);

  // Submits the task, or runs it here if many are waiting.
  Result<void> share(Task task);

  // Waits until no task is waiting or running. Not for tasks to call.
  Result<void> finish();

 private:
  void serve();

  CancelToken& cancel_token_;
  size_t max_threads_;
  std::mutex mutex_;
  std::condition_variable has_task_;
  std::condition_variable is_idle_;
  std::deque<Task> tasks_;
  size_t running_ = 0;
  bool is_stopping_ = false;
  std::vector<std::thread> threads_;
};

// Turns an exception, such as for lack of memory, into an error.
Result<void> run_caught(const TaskGroup::Task& task);

}  // namespace stokefs
