#include "core/backoff.h"

#include "tests/support/support.h"

namespace stokefs {

TEST_CASE("a back-off doubles up to its limit, and stays there until it is reset") {
  Backoff backoff(10ms, 50ms);
  for (const Duration expected : {10ms, 20ms, 40ms, 50ms}) {
    CHECK(backoff.peek() == expected);
    CHECK(backoff.next() == expected);
  }
  for (int attempt = 0; attempt < 100; ++attempt) {
    backoff.next();
  }
  CHECK(backoff.next() == 50ms);
  backoff.reset();
  CHECK(backoff.next() == 10ms);
}

TEST_CASE("a back-off's limit also binds its first pause") {
  CHECK(Backoff(1s, 100ms).next() == 100ms);
}

}  // namespace stokefs
