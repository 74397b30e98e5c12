// A dataset that is staged on demand, often into a pool that is too small for it.
#pragma once

#include "tests/simulation/world.h"

namespace stokefs::simulation {

// Stages it, and starts its loaders and readers. Its source is away now and then, and another
// dataset comes and goes, which evicts parts of it.
void start_on_demand_work(World& world, uint64_t pool_bytes);

// For when the faults have stopped and those have finished. Reads it once more, and removes all.
void check_and_remove_on_demand(World& world);

}  // namespace stokefs::simulation
