#include "core/task_group.h"

#include <system_error>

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

void TaskGroup::submit(Task task) {
  try {
    threads_.submit([this, task = std::move(task)] {
      if (!cancel_token_.is_cancelled()) {
        std::ignore = cancel_token_.note(run_caught(task));
      }
    });
  } catch (const std::system_error& error) {
    cancel_token_.cancel(fail(Errc::io, "cannot start a thread: {}", error.what()));
  }
}

Result<void> TaskGroup::share(Task task) {
  if (threads_.waiting() >= kMaxSharedTasks) {
    TRY(task());
  } else {
    submit(std::move(task));
  }
  return cancel_token_.check();
}

Result<void> TaskGroup::finish() {
  threads_.wait_until_idle();
  return cancel_token_.check();
}

}  // namespace stokefs
