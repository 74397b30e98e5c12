#include "core/text.h"

#include "tests/support/support.h"

namespace stokefs {

TEST_CASE("sizes are read as people write them") {
  CHECK(must(parse_size("512M")) == 512 * kMiB);
  CHECK(must(parse_size("512MiB")) == 512 * kMiB);
  CHECK(must(parse_size("512mb")) == 512 * kMiB);
  CHECK(must(parse_size("1.5g")) == 1536 * kMiB);
  CHECK(must(parse_size("4096")) == 4096);
}

TEST_CASE("what is not a size is refused by name") {
  for (const char* text : {"", "M", "-1G", "12 apples", "nan", "inf", "1.2.3G", "99999999999T"}) {
    CHECK(mentions(error_of(parse_size(text)), quote(text)));
  }
}

TEST_CASE("sizes and times are written briefly") {
  CHECK(format_size(12) == "12 B");
  CHECK(format_size(1536 * kKiB) == "1.5 MiB");
  CHECK(format_size(138 * kGiB) == "138 GiB");
  CHECK(format_duration(400ms) == "0.4 s");
  CHECK(format_duration(60s) == "1 min");
  CHECK(format_duration(200s) == "3 min 20 s");
  CHECK(format_duration(125min) == "2 h 5 min");
}

TEST_CASE("a quoted name cannot steer a terminal or break a log line") {
  CHECK(quote("café") == "\"café\"");
  CHECK(quote("a\nb\x1b") == R"("a\x0ab\x1b")");
  CHECK(quote("\xc2\x9b[ \xc2\xa3") == R"("\xc2\x9b[ £")");
  CHECK(quote("\xff") == R"("\xff")");
}

TEST_CASE("a time needs its unit") {
  CHECK(must(parse_duration("90s")).count() == 90);
  CHECK(must(parse_duration("1.5h")).count() == 5400);
  CHECK(must(parse_duration("14d")).count() == 14L * 86400);
  for (const char* text : {"", "7", "d", "0s", "-1d", "1y", "1 d", "99999w", "1.2.3s"}) {
    CHECK_FALSE(parse_duration(text));
  }
}

}  // namespace stokefs
