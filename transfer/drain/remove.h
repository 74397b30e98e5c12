// Removes a volume, minding what its target holds.
#pragma once

#include "client/progress.h"
#include "transport/cluster_file.h"

namespace stokefs::drain {

// Without `force` it refuses to take the last copy of anything. May block the stop signals for
// good.
Result<void> remove_volume(const ClusterFile& cluster_file, const std::string& name, bool force,
                           Progress& progress);

}  // namespace stokefs::drain
