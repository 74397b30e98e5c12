// The programs that stage a dataset and read it, and the checks of what they get.
#pragma once

#include "tests/simulation/world.h"

namespace stokefs::simulation {

// One changes the source, stages it and removes old versions. The other reads whole versions.
void start_stager_and_reader(World& world);

// For when the faults have stopped and those two have finished. It stages once more, reads every
// version, and then removes all versions and interrupted stages.
void check_and_remove_dataset(World& world);

}  // namespace stokefs::simulation
