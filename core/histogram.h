// Counts of values, in four buckets for each doubling. It has no pointers, so it can be shared
// between processes.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace stokefs {

struct Histogram {
  static constexpr size_t kBuckets = 128;  // The last also has all that is above 2^33.

  static size_t bucket_of(uint64_t value) {
    const uint64_t below = value == 0 ? 0 : value - 1;
    const size_t shift = std::max<size_t>(std::bit_width(below), 3) - 3;
    return std::min<size_t>((4 * shift) + (below >> shift), kBuckets - 1);
  }

  // The largest value in a bucket.
  static uint64_t bound_of(size_t bucket) {
    return bucket < 4 ? bucket + 1 : uint64_t{(bucket % 4) + 5} << ((bucket / 4) - 1);
  }

  void add(uint64_t value) {
    ++counts.at(bucket_of(value));
    sum += value;
  }

  // Exact for a power of two.
  [[nodiscard]] uint64_t count_up_to(uint64_t value) const {
    uint64_t found = 0;
    for (size_t bucket = 0; bucket <= bucket_of(value); ++bucket) {
      found += counts.at(bucket);
    }
    return found;
  }

  [[nodiscard]] uint64_t count() const { return count_up_to(UINT64_MAX); }

  // At most a quarter too high. 0 if it is empty.
  [[nodiscard]] uint64_t percentile(uint64_t percent) const {
    const uint64_t wanted = ((count() * percent) + 99) / 100;
    uint64_t found = 0;
    for (size_t bucket = 0; wanted > 0; ++bucket) {
      found += counts.at(bucket);
      if (found >= wanted) {
        return bound_of(bucket);
      }
    }
    return 0;
  }

  std::array<uint64_t, kBuckets> counts{};
  uint64_t sum = 0;
};

}  // namespace stokefs
