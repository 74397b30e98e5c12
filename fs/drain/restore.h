// Loads a target, or a path within it, into a new volume, as already drained.
#pragma once

#include "fs/drain/round_runner.h"

namespace stokefs::drain {

Result<void> check_restorable(const scratch::VolumeData& volume, const std::string& path,
                              Duration patience);

// The remote must hold the drain's lease. It goes on from where an earlier attempt stopped.
Result<Drained> restore(scratch::Remote& remote, const std::string& path, Duration patience,
                        Halt& halt, Progress& progress);

}  // namespace stokefs::drain
