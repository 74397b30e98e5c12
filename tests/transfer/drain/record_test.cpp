#include "transfer/drain/record.h"

#include "tests/support/support.h"

namespace stokefs::drain {
namespace {

Record record_with(const std::string& path, size_t count = 1) {
  Record record{.header = {.number = 2, .round = 2, .authors = {{.name = "vol"}}}};
  record.entries.assign(count, {.path = path, .mode = S_IFREG, .size = 9, .holes = {1, 5}});
  record.steps.push_back({.move = Move::place, .staged = "name"});
  return record;
}

}  // namespace

TEST_CASE("a record comes back whole, and none that is cut short or changed does") {
  const Record large = must(decode_record(bytes_of(encode_record(record_with("a/b", 2500)))));
  CHECK(large.entries.size() == 2500);
  CHECK(large.entries.back().holes == std::vector<uint64_t>{1, 5});
  const std::string bytes = encode_record(record_with("a/b"));
  for (size_t at = 0; at < bytes.size(); ++at) {
    std::string changed = bytes;
    changed[at] ^= 1;
    CHECK(!decode_record(bytes_of(changed)));
    CHECK(!decode_record(bytes_of(bytes).first(at)));
  }
}

TEST_CASE("a record that leads out of its target is refused") {
  for (const char* path : {"../a", "a/../../b", "/a", ""}) {
    CHECK(!decode_record(bytes_of(encode_record(record_with(path)))));
  }
  Record record = record_with("a");
  record.steps.front().staged = "../../../a";
  CHECK(!decode_record(bytes_of(encode_record(record))));
}

TEST_CASE("a record of a newer format is refused by name") {
  std::string bytes = encode_record(record_with("a"));
  bytes[4] = 2;
  CHECK(mentions(error_of(decode_header(bytes_of(bytes))), "format 2"));
}

}  // namespace stokefs::drain
