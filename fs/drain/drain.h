// Drains a volume to its target, round by round, while it holds the volume's lease for that.
#pragma once

#include "fs/drain/round_runner.h"

namespace stokefs::drain {

struct DrainOptions {
  std::string volume;
  bool follows = false;     // Else it ends once all that was closed before the call is safe.
  Duration timeout = 600s;  // For a silent server; and unless it follows, for a failing drain.
};

// Blocks the stop signals for good. One of them is a success for a drainer that follows.
Result<Drained> drain(const ClusterFile& cluster, const DrainOptions& options, Progress& progress);

Result<void> check_drains(const scratch::VolumeData& volume);

}  // namespace stokefs::drain
