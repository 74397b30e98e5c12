// Sees to the temporary clusters that earlier runs on this machine have left.
#pragma once

#include "job/relay.h"

namespace stokefs::job {

// Drains those of their volumes that have this target, in normal form or empty, and clears away
// what holds nothing undrained. It fails if such a volume cannot be drained: the job would
// otherwise begin from an older checkpoint. `own` is the directory of this run's cluster, if it has
// one.
Result<void> settle_killed_runs(const std::string& target, Duration timeout, const Path& own,
                                Relay& relay);

}  // namespace stokefs::job
