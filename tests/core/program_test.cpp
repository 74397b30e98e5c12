#include "core/program.h"

#include "core/cancel_token.h"
#include "tests/support/support.h"

namespace stokefs {

TEST_CASE("a program that fails gives what it printed as the error") {
  CHECK(run_program({"true"}));
  CHECK(error_of(run_program({"sh", "-c", "echo no luck >&2; exit 1"})).message == "no luck");
  CHECK(error_of(run_program({"/no/such/program"})).code == Errc::not_found);
}

TEST_CASE("a program's output is given only if it ends well and in time") {
  const CancelToken cancel_token;
  const auto output_of = [&](const std::string& script, Duration patience) {
    return output_of_program({"sh", "-c", script}, patience, cancel_token);
  };
  CHECK(must(output_of("echo keys", 30s)) == "keys\n");
  CHECK(error_of(output_of("exit 137", 30s)).message == "its exit status was 137");
  CHECK(error_of(output_of("kill -9 $$", 30s)).message == "its exit status was -1");
  CHECK(error_of(output_of("exec sleep 60", 10ms)).code == Errc::timed_out);
}

}  // namespace stokefs
