// The story of one seed: a cluster starts, works through faults, recovers, and is checked.
#pragma once

#include "core/file.h"

namespace stokefs::simulation {

// Takes over the process, which must have one thread, and ends it with a report in the folder. That
// must be empty, and its path must be as long as in any run that this one is to equal.
[[noreturn]] void run_scenario(uint64_t seed, const Path& folder, bool prints_trace);

}  // namespace stokefs::simulation
