// The programs that drain the volume, and the checks of what its target holds.
#pragma once

#include "tests/simulation/world.h"

namespace stokefs::simulation {

// Gives the world a target, on the disk of the host that is returned.
Host& add_target(World& world);

// One drainer that follows the volume, and a program that runs drain --wait again and again.
void start_drainers(World& world, Host& host);

// For when the faults have stopped: either the drainers die in mid-round, or all is drained.
void lose_drainers(World& world, Host& host);
void drain_to_the_end(World& world, Host& host);

// Restores a second volume from the target, checks that and removes it.
void check_restore(World& world);

}  // namespace stokefs::simulation
