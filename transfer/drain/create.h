// Makes a volume, minding what its target holds.
#pragma once

#include "transfer/drain/round.h"

namespace stokefs::drain {

struct CreateOptions {
  scratch::VolumeData volume;
  bool removes_quota = false;
  bool overwrites = false;
  std::optional<std::string> restored_path;  // Empty for all of the target.
  Duration timeout = 60s;
};

struct Created {
  scratch::VolumeData volume;
  bool existed = false;
  std::optional<Drained> restored;
};

// One that exists and is behind its target catches up. Safe to repeat, and to run on many nodes at
// once. May block the stop signals for good.
Result<Created> create_volume(const ClusterFile& cluster_file, CreateOptions options,
                              Progress& progress);

}  // namespace stokefs::drain
