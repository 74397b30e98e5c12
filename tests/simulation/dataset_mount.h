// Reads a dataset as a mount does, with its prefetching, its read cache and at times a disk cache,
// but with no FUSE. Every byte that is read, or pushed to the kernel, is checked against the model.
#pragma once

#include "tests/simulation/world.h"

namespace stokefs::simulation {

// Reads versions whose stage was acknowledged, until the world is ending, and then one more. It has
// a disk cache if its host has a disk.
void read_as_a_mount(const World& world);

}  // namespace stokefs::simulation
