// What a mount has done since it was made. It is in memory that outlives the mount's workers, and
// that begins as zeros.
#pragma once

#include <atomic>

#include "fs/observe/meter.h"

namespace stokefs {

struct MountCounters {
  std::atomic<uint64_t> fuse_requests;
  std::atomic<uint64_t> fuse_lookups;
  std::atomic<uint64_t> fuse_reads;
  std::atomic<uint64_t> bytes_direct;
  std::atomic<uint64_t> bytes_fetched;
  std::atomic<uint64_t> bytes_intercepted;
  std::atomic<uint64_t> bytes_pushed;
  std::atomic<uint64_t> bytes_requested;
  std::atomic<uint64_t> bytes_written;
  std::atomic<uint64_t> cache_hit_bytes;
  std::atomic<uint64_t> cache_unkept_bytes;
  std::atomic<uint64_t> cache_writing_bytes;
  std::atomic<uint64_t> index_bytes_fetched;
  std::atomic<uint64_t> peers;
  std::atomic<uint64_t> peer_bytes_fetched;
  std::atomic<uint64_t> peer_bytes_served;
  std::atomic<uint64_t> peer_failures;
  std::atomic<uint64_t> peer_index_bytes_fetched;
  std::atomic<uint64_t> peer_rdma_bytes_fetched;
  std::atomic<uint64_t> plan_bytes_fetched;
  std::atomic<uint64_t> plans;
  std::atomic<uint64_t> rdma_bytes_fetched;
  std::atomic<uint64_t> hedged_reads;
  std::atomic<uint64_t> failed_over_reads;
  std::atomic<uint64_t> terminal_checks;  // Calls of isatty.
  std::atomic<uint64_t> worker_restarts;
  RequestCounts requests;
};

}  // namespace stokefs
