// Serves a cluster's datasets, or one scratch volume, at a mount point.
#pragma once

#include "client/disk_cache/cache_directory.h"
#include "core/event_loop.h"
#include "transport/cluster_file.h"
#include "transport/transports.h"

namespace stokefs {

constexpr uint64_t kMinMountMemoryBytes = 16 * kMiB;
constexpr uint64_t kMinCacheBytes = 1 * kMiB;

struct MountOptions {
  Path point;
  std::vector<std::string> datasets;    // NAME or NAME@N. If none, every dataset.
  std::string volume;                   // If any, it is shown in their place.
  std::optional<std::string> writable;  // The volume for changes; empty for a temporary one.
  bool has_local_locks = false;
  std::optional<uint64_t> memory_bytes;
  Duration timeout = 600s;
  bool allow_other = false;
  std::optional<gid_t> group;  // That may read every file of the datasets.
  bool prefetch = true;
  bool has_peers = true;
  TransportChoice transport = TransportChoice::automatic;
  std::optional<CacheOptions> cache;  // At an absolute path.
  std::optional<Address> metrics;
  Path log;  // Only reported: where the caller sends standard error.
};

// Calls on_ready once the mount can be used, and returns once it has been unmounted or a stop
// signal has come. Repairs a dead mount at the same point. Forks, so the process must have no other
// thread.
Result<void> run_mount(const ClusterFile& cluster, const MountOptions& options,
                       const Action& on_ready);

}  // namespace stokefs
