#include "core/child_process.h"

#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/support.h"

namespace stokefs {
namespace {

// Returns once the child ignores SIGTERM, if it is to.
ChildProcess idle_child(const StopPolicy& stop, bool ignores_sigterm = false) {
  Pipe ready = must(Pipe::open());
  ChildProcess child = must(ChildProcess::fork(stop, [&] {
    std::ignore = std::signal(SIGTERM, ignores_sigterm ? SIG_IGN : SIG_DFL);
    ready.writing = Fd();
    sleep(60);
    return 0;
  }));
  ready.drain();
  return child;
}

bool has_been_reaped(pid_t pid) {
  return waitpid(pid, nullptr, WNOHANG) < 0;
}

}  // namespace

TEST_CASE("a child's status is what its body gave, or names the signal that ended it") {
  ChildProcess exited = must(ChildProcess::fork({}, [] { return 3; }));
  CHECK(exited.wait() == 3);
  CHECK(exited.status() == 3);
  CHECK(exited.fatal_signal() == 0);

  ChildProcess stopped = idle_child({.signal = SIGTERM});
  CHECK_FALSE(stopped.wait_for(1ms));
  stopped.ask_to_stop();
  CHECK(stopped.wait_for(30s) == kSignalled + SIGTERM);
  CHECK(stopped.fatal_signal() == SIGTERM);
}

TEST_CASE("an exception ends a child, and never reaches its parent's code") {
  const auto body = []() -> int {
    close(STDERR_FILENO);
    throw std::runtime_error("in the child");
  };
  CHECK(must(ChildProcess::fork({}, body)).wait() == 1);
}

TEST_CASE("a child that ignores its stop signal is killed and reaped when its owner goes") {
  const pid_t pid = idle_child({.signal = SIGTERM, .patience = 500ms}, true).pid();
  CHECK(has_been_reaped(pid));
}

TEST_CASE("a child outlives an owner that has passed it on or detached it") {
  ChildProcess heir;
  pid_t pid = 0;
  {
    ChildProcess first = idle_child({.patience = 30s});
    pid = first.pid();
    heir = std::move(first);
  }
  CHECK_FALSE(heir.status());
  heir.detach();
  heir = ChildProcess();
  CHECK_FALSE(ChildProcess(pid, {.patience = 30s}).status());
  CHECK(has_been_reaped(pid));
}

TEST_CASE("a child that follows its parent ends with it") {
  Pipe held = must(Pipe::open());
  ChildProcess parent = must(ChildProcess::fork({}, [&] {
    auto child = ChildProcess::fork({.follows_parent = true}, [&] {
      sleep(20);
      return static_cast<int>(write(held.writing.get(), "lived on", 8));
    });
    child->wait_for(20ms);
    child->detach();
    return 0;
  }));
  CHECK(parent.wait() == 0);
  CHECK(held.drain().empty());
}

}  // namespace stokefs
