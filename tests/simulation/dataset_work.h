// The programs that stage a dataset and read it, and the checks of what they get.
#pragma once

#include "tests/simulation/world.h"

namespace stokefs::simulation {

// One changes the source, stages it and removes old versions. Another reads whole versions, and a
// third reads as a mount does.
void start_stager_and_readers(World& world);
void start_readers(World& world);

// Reads every version that has not been removed.
void check_versions(World& world);

// The kernel's own times would differ from run to run, so each change gets the number of its tree.
void set_time(const Path& path, size_t tree);

// For when the faults have stopped and those have finished. It stages once more, reads every
// version, and then removes all versions and interrupted stages.
void check_and_remove_dataset(World& world);

}  // namespace stokefs::simulation
