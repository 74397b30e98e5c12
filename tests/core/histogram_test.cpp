#include "core/histogram.h"

#include "tests/support/property.h"

namespace stokefs {

TEST_CASE("a percentile is never too low, and at most a quarter too high") {
  for_all([] {
    const uint64_t value = any_between(1, uint64_t{1} << any_between(1, 33));
    Histogram histogram;
    histogram.add(value);
    RC_ASSERT(histogram.percentile(50) >= value);
    RC_ASSERT(histogram.percentile(50) <= value + (value / 4));
  });
  Histogram histogram;
  CHECK(histogram.percentile(50) == 0);
  for (const uint64_t value : {uint64_t{0}, 4 * kKiB, (4 * kKiB) + 1, kGiB * kKiB}) {
    histogram.add(value);
  }
  CHECK(histogram.count_up_to(4 * kKiB) == 2);
  CHECK(histogram.percentile(50) == 4 * kKiB);
  CHECK(histogram.count() == 4);
}

}  // namespace stokefs
