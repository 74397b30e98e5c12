#include "core/future.h"

#include <csignal>
#include <thread>

#include "tests/support/support.h"

namespace stokefs {

TEST_CASE("a future gives what another thread has promised") {
  const Future<std::unique_ptr<int>> future;
  CHECK_FALSE(future.is_ready());
  CHECK(future.wait_for(1ms) == EAGAIN);
  const std::jthread giver([done = future.promise()] { done(std::make_unique<int>(7)); });
  CHECK(*must(future.get()) == 7);
  CHECK(future.is_ready());
  CHECK(future.wait_for(0s) == 0);
}

TEST_CASE("a future's outcome can be waited for more than once") {
  const Future<std::string> future;
  future.promise()(std::string("the same"));
  CHECK(must(future.wait()) == "the same");
  CHECK(must(future.wait()) == "the same");
}

TEST_CASE("cancelling ends the wait for a future, whose promise may still be called") {
  CancelToken cancel_token;
  Callback<int> late;
  {
    const Future<int> future(&cancel_token);
    late = future.promise();
    const std::jthread other([&] { cancel_token.cancel(fail(Errc::interrupted, "enough")); });
    CHECK(error_of(future.get()).message == "enough");
  }
  late(1);
}

TEST_CASE("a signal ends the wait for a future only where that is allowed") {
  struct sigaction before{};
  struct sigaction handled{};
  handled.sa_handler = [](int) {};
  sigaction(SIGUSR1, &handled, &before);
  {
    const std::jthread sender([waiter = pthread_self()](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        pthread_kill(waiter, SIGUSR1);
        std::this_thread::sleep_for(1ms);
      }
    });
    const Future<void> future;
    CHECK(future.wait_for(30s, true) == EINTR);
    CHECK(future.wait_for(20ms, false) == EAGAIN);
  }
  sigaction(SIGUSR1, &before, nullptr);
}

}  // namespace stokefs
