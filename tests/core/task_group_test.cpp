#include "core/task_group.h"

#include <latch>

#include "tests/support/support.h"

namespace stokefs {

TEST_CASE("a group runs as many tasks at once as it has threads, and those that they add") {
  CancelToken cancel_token;
  std::latch all_have_begun(4);
  std::atomic<int> ended = 0;
  TaskGroup tasks(cancel_token, 4);
  for (int i = 0; i < 4; ++i) {
    tasks.submit([&] {
      all_have_begun.arrive_and_wait();
      return tasks.share([&]() -> Result<void> {
        ++ended;
        return {};
      });
    });
  }
  CHECK(tasks.finish());
  CHECK(ended == 4);
}

TEST_CASE("after a task has thrown, no other begins, and the group gives that failure") {
  CancelToken cancel_token;
  bool has_begun = false;
  TaskGroup tasks(cancel_token, 1);
  tasks.submit([]() -> Result<void> { throw std::runtime_error("the first"); });
  tasks.submit([&]() -> Result<void> {
    has_begun = true;
    return fail(Errc::io, "the second");
  });
  const Result<void> outcome = tasks.finish();
  REQUIRE_FALSE(outcome);
  CHECK(outcome.error().message == "the first");
  CHECK_FALSE(has_begun);
}

}  // namespace stokefs
