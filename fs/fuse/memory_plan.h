// How a mount divides its one memory budget. The shares are fixed, since the buffer pool keeps what
// it has once held.
#pragma once

#include <algorithm>

#include "core/bytes.h"

namespace stokefs {

struct MemoryPlan {
  uint64_t index_bytes = 0;
  uint64_t fetched_bytes = 0;  // Groups and windows, from their request until their last use.
  uint64_t cache_bytes = 0;    // Reads and writes of the node's cache that are under way.

  // Registered rings are where replies come in, and so are part of what is kept back.
  static constexpr uint64_t rdma_bytes(uint64_t total_bytes) {
    return std::clamp(total_bytes / 16, 4 * kMiB, 256 * kMiB);
  }

  static constexpr MemoryPlan of(uint64_t total_bytes, bool has_cache) {
    // For the program itself, its tables, replies on their way in, and gaps between buffers.
    const uint64_t kept_back = std::min((32 * kMiB) + (total_bytes / 16), total_bytes / 2);
    const uint64_t rest = total_bytes - kept_back;
    const uint64_t cache_bytes = has_cache ? std::min(rest / 8, 32 * kMiB) : 0;
    const uint64_t fetched_bytes =
        std::min((rest - cache_bytes) / 2, std::max(256 * kMiB, rest / 4));
    return {rest - cache_bytes - fetched_bytes, fetched_bytes, cache_bytes};
  }
};

}  // namespace stokefs
