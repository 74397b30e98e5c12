// Causes faults, of the kinds and at the moments that the seed picks.
#pragma once

#include "tests/simulation/world.h"

namespace stokefs::simulation {

// Several may overlap. It returns when the last has ended, and all programs are running again.
void cause_faults(World& world, Duration time);

}  // namespace stokefs::simulation
