// Brings an on-demand version's data from its source: to readers at once, and into the pool as far
// as there is room. docs/on-demand.md has the rules.
#pragma once

#include "meta/protocol/dataset_name.h"
#include "meta/protocol/protocol.h"
#include "transport/cluster_file.h"

namespace stokefs::loader {

struct LoadOptions {
  VersionName name;
  std::vector<std::string> sources;  // That the caller agrees to, if another user has chosen them.
  size_t jobs = 32;
  uint64_t memory_bytes = 256 * kMiB;
  Duration timeout = 60s;  // For each request to a server.
};

struct Loaded {
  wire::VersionInfoData version;
  bool is_complete = false;  // Else a stop signal has come.
};

// Blocks the stop signals for good.
Result<Loaded> run(const ClusterFile& file, const LoadOptions& options);

}  // namespace stokefs::loader
