#include "core/process.h"

#include <csignal>

#include "tests/support/support.h"

namespace stokefs {

TEST_CASE("only a signal that will end the caller counts as fatal") {
  const auto with = [](int number, std::string_view also_in) {
    return shows_fatal_signal(fmt::format("Name:\tcat\nShdPnd:\t{0:016x}\n{1}:\t{0:016x}\n",
                                          uint64_t{1} << (number - 1), also_in));
  };
  CHECK(with(SIGKILL, "SigPnd"));
  CHECK(with(SIGQUIT, "Other"));
  CHECK_FALSE(with(SIGTERM, "SigCgt"));
  CHECK_FALSE(with(SIGTERM, "SigBlk"));
  CHECK_FALSE(with(SIGHUP, "SigIgn"));
  CHECK_FALSE(with(SIGCHLD, "Other"));
  CHECK_FALSE(with(SIGSTOP, "Other"));
}

}  // namespace stokefs
