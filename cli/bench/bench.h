// Measures a cluster as this node's readers would meet it, through mounts of its own. Needs no
// root.
#pragma once

#include <optional>

#include "client/progress.h"
#include "core/event_loop.h"
#include "transport/cluster_file.h"

namespace stokefs {

struct BenchOptions {
  Path directory;  // For made-up files, and the mount point.
  size_t readers = 4;
  size_t runs = 3;
  Duration timeout = 60s;
};

struct Shape {
  uint64_t files = 0;
  uint64_t file_bytes = 0;
};

// Each time is a median of the runs, but for staging, which is done once.
struct Measured {
  uint64_t files = 0;
  uint64_t bytes = 0;
  double cold_seconds = 0;
  double warm_seconds = 0;
  double mount_cpu_seconds = 0;  // In a cold epoch.

  // For made-up files only.
  std::optional<double> stage_seconds;
  std::optional<double> local_seconds;  // With their data dropped from memory, but not their names.
};

// Both block the stop signals for good, and on one fail with nothing left behind.

// Makes up files, stages them under a name of its own, and removes both.
Result<Measured> bench_shape(const ClusterFile& cluster, const Shape& shape,
                             const BenchOptions& options, Progress& progress);

// Reads up to `max_files` of a version, NAME or NAME@N.
Result<Measured> bench_dataset(const ClusterFile& cluster, const std::string& dataset,
                               uint64_t max_files, const BenchOptions& options);

}  // namespace stokefs
