#include "client/peer/relay_cache.h"

#include "tests/support/support.h"

namespace stokefs::peer {

TEST_CASE("a relay keeps blocks for a reader that lags, and lets go of what all have had") {
  constexpr size_t kReaders = 3;
  constexpr uint64_t kBlobs = 48;
  RelayCache relay(kGiB);
  size_t fetches = 0;
  const auto read_all = [&] {
    for (uint64_t blob = 1; blob <= kBlobs; ++blob) {
      relay.read(
          {.blob = {.low = blob}, .length = kMiB}, kReaders, Deadline::max(),
          [&](const BlobRange& gap, Deadline, const Callback<Buffer>& done) {
            ++fetches;
            done(Buffer(sealed_size(gap.length)));
          },
          [](const auto& parts) { CHECK(parts); });
    }
  };
  read_all();
  read_all();
  CHECK(relay.used_bytes() >= kBlobs * kMiB);
  read_all();
  CHECK(fetches == kBlobs);
  CHECK(relay.used_bytes() <= 17 * kMiB);
}

}  // namespace stokefs::peer
