#include "transfer/archive/stream.h"

#include "tests/support/support.h"

namespace stokefs {

TEST_CASE("a file's stream fetches ahead on other threads, and fails only at the bad block") {
  constexpr uint64_t kBadOffset = 14 * kMiB;
  const std::string content = pattern(20 * kMiB);
  std::atomic<int> reads_elsewhere = 0;
  const auto read_at = [&, own = std::this_thread::get_id()](uint64_t offset,
                                                             MutableBytes into) -> Result<void> {
    reads_elsewhere += std::this_thread::get_id() == own ? 0 : 1;
    if (offset <= kBadOffset && kBadOffset < offset + into.size()) {
      return fail(Errc::io, "a bad block");
    }
    copy_bytes(bytes_of(content).subspan(offset, into.size()), into);
    return {};
  };
  FileStream stream(read_at, content.size(), 2);
  const auto has_right_bytes = [&](size_t count) {
    const uint64_t offset = stream.position();
    return text_of(must(stream.take(count))) == std::string_view(content).substr(offset, count);
  };
  CHECK(has_right_bytes(12 * kMiB));
  CHECK(reads_elsewhere > 0);

  stream.seek(kBadOffset);
  CHECK(error_of(stream.read()).message == "a bad block");
  CHECK(error_of(stream.read()).message == "a bad block");

  stream.seek(5);
  CHECK(has_right_bytes(7 * kMiB));
}

}  // namespace stokefs
