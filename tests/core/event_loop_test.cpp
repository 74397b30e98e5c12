#include <fcntl.h>

#include <thread>

#include "core/work_pool.h"
#include "tests/support/support.h"

namespace stokefs {
namespace {

std::unique_ptr<EventLoop> each_kind_of_loop() {
  return must(GENERATE(true, false) ? EventLoop::create() : EventLoop::create_epoll());
}

}  // namespace

TEST_CASE("timers run in the order of their times, and a cancelled one never") {
  const auto loop = each_kind_of_loop();
  std::string order;
  Timer late(*loop);
  Timer early(*loop);
  Timer cancelled(*loop);
  early.start(1ms, [&] { order += "early "; });
  late.start(20ms, [&] { order += "late"; });
  cancelled.start(2ms, [&] { order += "cancelled "; });
  cancelled.cancel();
  loop->run_until([&] { return !late.running(); });
  CHECK(order == "early late");
}

TEST_CASE("a file is read at an offset, up to its end") {
  const auto loop = each_kind_of_loop();
  const TempDir folder;
  folder.write("file", "0123456789");
  const Fd fd = must(open_file(folder.path() / "file", O_RDONLY));
  const Buffer into(100);
  int count = -1;
  loop->read_file(fd.get(), into.bytes(), 4, [&](int outcome) { count = outcome; });
  run_until(*loop, [&] { return count >= 0; });
  CHECK(text_of(into.bytes().first(count)) == "456789");
}

TEST_CASE("pool work runs on other threads and reports on the loop's") {
  const auto loop = each_kind_of_loop();
  WorkPool pool(*loop, 3);
  const std::thread::id own = std::this_thread::get_id();
  int right = 0;
  for (int i = 0; i < 50; ++i) {
    pool.submit<bool>([own] { return std::this_thread::get_id() != own; },
                      [&](const Result<bool>& elsewhere) {
                        right += *elsewhere && std::this_thread::get_id() == own ? 1 : 0;
                      });
  }
  run_until(*loop, [&] { return pool.unfinished() == 0; });
  CHECK(right == 50);
}

}  // namespace stokefs
