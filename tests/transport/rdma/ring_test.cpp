#include "transport/rdma/ring.h"
#include "tests/support/property.h"

namespace stokefs::rdma {

TEST_CASE(
    "a ring's chunks never overlap, both ends place them alike, and its writer is never stuck") {
  for_all([] {
    const size_t bytes = kMinRingBytes * any_between(1, 4);
    Ring writer(bytes);
    Ring reader(bytes);
    std::deque<std::pair<size_t, size_t>> unreturned;
    size_t owed_chunks = 0;
    size_t owed_bytes = 0;
    for (int i = 0; i < 300; ++i) {
      const size_t length = any_between(1, i % 100 < 70 ? 100 : writer.max_chunk_bytes() + 1);
      std::optional<size_t> offset = writer.place(length);
      for (; !offset; offset = writer.place(length)) {
        RC_ASSERT(reader.chunks() > 0U);
        owed_bytes += reader.release();
        if (reader.is_due(++owed_chunks, owed_bytes)) {
          for (owed_bytes = 0; owed_chunks > 0; --owed_chunks, unreturned.pop_front()) {
            writer.release();
          }
        }
      }
      const size_t start = offset.value_or(0);
      RC_ASSERT(reader.place(length).value_or(bytes) == start);
      RC_ASSERT(start + length <= bytes);
      for (const auto& [begin, end] : unreturned) {
        RC_ASSERT(start >= end || start + length <= begin);
      }
      unreturned.emplace_back(start, start + length);
    }
  });
}

}  // namespace stokefs::rdma
