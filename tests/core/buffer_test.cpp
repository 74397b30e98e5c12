#include "core/checksum.h"
#include "core/lru_map.h"
#include "tests/support/property.h"

namespace stokefs {

TEST_CASE("live buffers are page-aligned and never overlap") {
  for_all([] {
    std::vector<std::pair<Buffer, uint8_t>> live;
    for (uint8_t mark = 1; mark < 40; ++mark) {
      const Buffer buffer(any_between(1, 100'000));
      RC_ASSERT(reinterpret_cast<uintptr_t>(buffer.data()) % kPageBytes == 0U);
      std::memset(buffer.data(), mark, buffer.size());
      live.emplace_back(buffer, mark);
      if (any_between(0, 2) == 0) {
        live.erase(live.begin() + static_cast<ptrdiff_t>(any_between(0, live.size())));
      }
    }
    for (const auto& [buffer, mark] : live) {
      RC_ASSERT(text_of(buffer.bytes()) == std::string(buffer.size(), static_cast<char>(mark)));
    }
  });
}

TEST_CASE("a slice keeps its memory from being reused") {
  const Buffer slice = Buffer::copy_of(bytes_of("some text")).slice(5, 4);
  const Buffer other = Buffer::copy_of(bytes_of("more words"));
  CHECK(text_of(slice.bytes()) == "text");
}

TEST_CASE("the checksum is the standard CRC32C") {
  CHECK(crc32c(bytes_of("123456789")) == 0xE3069283);
  CHECK(crc32c(bytes_of("6789"), crc32c(bytes_of("12345"))) == 0xE3069283);
}

TEST_CASE("the oldest value of an LRU map is the one used least recently") {
  LruMap<int, char> map;
  map.put(1, 'a');
  map.put(2, 'b');
  map.put(3, 'c');
  map.use(1);
  map.put(2, 'B');
  CHECK(map.oldest() == 'c');
  map.erase_oldest();
  CHECK(map.use(3) == nullptr);
  CHECK(map.oldest() == 'a');
  CHECK(map.size() == 2);
}

}  // namespace stokefs
