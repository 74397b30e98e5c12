// Drains a volume to its target, round by round, while it holds the volume's lease for that.
#pragma once

#include "transfer/drain/round.h"

namespace stokefs::drain {

// For another thread to read.
struct Counters {
  std::atomic<uint64_t> files = 0;
  std::atomic<uint64_t> bytes = 0;
  std::atomic<uint64_t> failures = 0;
  std::atomic<bool> is_failing = false;
};

struct DrainOptions {
  std::string volume;
  bool follows = false;     // Else it ends once all that was closed or synced is safe.
  Duration timeout = 600s;  // For a silent server; and unless it follows, for a failing drain.
  std::shared_ptr<Counters> counters = std::make_shared<Counters>();
};

// Blocks the stop signals for good. One of them is a success for a drainer that follows.
Result<Drained> drain(ClusterFile cluster, const DrainOptions& options, Progress& progress);

Result<void> check_drains(const scratch::VolumeData& volume);

// Whoever is about to use the target may have more rights than the user who chose it.
Result<void> check_may_drain(const scratch::ListedVolume& listed);

}  // namespace stokefs::drain
