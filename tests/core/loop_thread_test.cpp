#include "core/loop_thread.h"

#include <csignal>

#include "tests/support/support.h"

namespace stokefs {
namespace {

bool blocks_signal(int number) {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  return sigismember(&blocked, number) == 1;
}

}  // namespace

TEST_CASE("a loop's thread answers calls, and leaves signals to the program's own threads") {
  const auto loop = must(EventLoop::create_epoll());
  const bool was_blocked = blocks_signal(SIGUSR2);
  const LoopThread thread(*loop);
  const Future<bool> is_blocked;
  loop->post([done = is_blocked.promise()] { done(blocks_signal(SIGUSR2)); });
  CHECK(must(is_blocked.get()));
  CHECK(blocks_signal(SIGUSR2) == was_blocked);
}

TEST_CASE("a loop's thread runs what has been posted, and then tidies up, before it is gone") {
  std::vector<std::string> events;
  {
    LoopThread thread;
    must(thread.start([&](const LoopThread::Run& run) -> Result<void> {
      const auto loop = TRY(EventLoop::create());
      events.emplace_back("made");
      run(*loop);
      events.emplace_back("tidied");
      return {};
    }));
    thread.loop().post([&] { events.emplace_back("posted"); });
  }
  CHECK(events == std::vector<std::string>{"made", "posted", "tidied"});
}

TEST_CASE("a loop's thread that cannot make its loop gives the reason") {
  LoopThread thread;
  const auto started =
      thread.start([](const LoopThread::Run&) -> Result<void> { return fail(Errc::io, "none"); });
  CHECK(error_of(started).message == "none");
}

}  // namespace stokefs
