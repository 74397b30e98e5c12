#include "core/task_group.h"

namespace stokefs {
namespace {

constexpr size_t kMaxSharedTasks = 256;

}  // namespace

Result<void> run_caught(const TaskGroup::Task& task) {
  try {
    return task();
  } catch (const std::exception& error) {
    return Error{Errc::io, error.what()};
  }
}

TaskGroup::~TaskGroup() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  has_task_.notify_all();
  for (std::thread& thread : threads_) {
    thread.join();
  }
}

void TaskGroup::submit(Task task) {
  const std::scoped_lock lock(mutex_);
  if (is_stopping_) {
    return;
  }
  tasks_.push_back(std::move(task));
  has_task_.notify_one();
  if (tasks_.size() + running_ <= threads_.size() || threads_.size() >= max_threads_) {
    return;
  }
  try {
    threads_.emplace_back([this] { serve(); });
  } catch (const std::system_error& error) {
    max_threads_ = std::max<size_t>(threads_.size(), 1);  // It makes do with those that it has.
    if (threads_.empty()) {
      tasks_.clear();
      cancel_token_.cancel(fail(Errc::io, "cannot start a thread: {}", error.what()));
    }
  }
}

Result<void> TaskGroup::share(Task task) {
  std::unique_lock lock(mutex_);
  const bool is_full = tasks_.size() >= kMaxSharedTasks;
  lock.unlock();
  if (is_full) {
    TRY(task());
  } else {
    submit(std::move(task));
  }
  return cancel_token_.check();
}

Result<void> TaskGroup::finish() {
  std::unique_lock lock(mutex_);
  is_idle_.wait(lock, [this] { return tasks_.empty() && running_ == 0; });
  return cancel_token_.check();
}

void TaskGroup::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    has_task_.wait(lock, [this] { return is_stopping_ || !tasks_.empty(); });
    if (is_stopping_) {
      return;
    }
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    ++running_;
    lock.unlock();
    if (!cancel_token_.is_cancelled()) {
      std::ignore = cancel_token_.note(run_caught(task));
    }
    task = nullptr;
    lock.lock();
    if (--running_ == 0 && tasks_.empty()) {
      is_idle_.notify_all();
    }
  }
}

}  // namespace stokefs
