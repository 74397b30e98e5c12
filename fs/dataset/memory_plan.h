// How a mount divides its one memory budget. The shares are fixed, since the buffer pool keeps what
// it has once held.
#pragma once

#include <algorithm>

#include "core/bytes.h"

namespace stokefs {

// What the kernel takes to cache so many files. Half of each one's last page is empty, on average.
constexpr uint64_t kernel_bytes_for(uint64_t files, uint64_t bytes, uint64_t page_bytes) {
  constexpr uint64_t kInodeAndNameBytes = 2 * kKiB;
  return std::max(bytes + (files * page_bytes / 2), files * page_bytes) +
         (files * kInodeAndNameBytes);
}

struct MemoryPlan {
  uint64_t index_bytes = 0;
  uint64_t fetched_bytes = 0;  // What is fetched ahead, from its request until its last use.
  uint64_t cache_bytes = 0;    // Reads and writes of the node's cache that are under way.
  uint64_t plan_bytes = 0;

  // Registered rings are where replies come in, and so are part of what is kept back.
  static constexpr uint64_t rdma_bytes(uint64_t total_bytes) {
    return std::clamp(total_bytes / 16, 4 * kMiB, 256 * kMiB);
  }

  // Some is kept back for the program itself, its tables, replies on their way in, and gaps between
  // buffers.
  static constexpr uint64_t usable_bytes(uint64_t total_bytes) {
    return total_bytes - std::min((32 * kMiB) + (total_bytes / 16), total_bytes / 2);
  }

  // What peers may borrow: from the index, or on a volume from the data that is fetched ahead.
  static constexpr uint64_t peer_bytes(uint64_t lender_bytes) { return lender_bytes / 3 * 2; }

  static constexpr MemoryPlan of(uint64_t total_bytes, bool has_cache) {
    const uint64_t rest = usable_bytes(total_bytes);
    const uint64_t cache_bytes = has_cache ? std::min(rest / 8, 32 * kMiB) : 0;
    const uint64_t plan_bytes = std::min(rest / 16, 256 * kMiB);
    const uint64_t shared = rest - cache_bytes - plan_bytes;
    const uint64_t fetched_bytes = std::min(shared / 2, std::max(256 * kMiB, rest / 4));
    return {shared - fetched_bytes, fetched_bytes, cache_bytes, plan_bytes};
  }
};

}  // namespace stokefs
