// Makes a volume what its target has, or a path within that, as already drained.
#pragma once

#include "transfer/drain/reconcile.h"

namespace stokefs::drain {

Result<void> check_restorable(const scratch::VolumeData& volume, const std::string& path,
                              Duration patience);

// For a volume that is being restored. It keeps what that has already.
Result<Reconciled> restore(const Context& context, const scratch::VolumeData& volume);

}  // namespace stokefs::drain
