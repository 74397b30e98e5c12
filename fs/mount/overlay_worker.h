// What is special about mounting datasets with a volume for their changes.
#pragma once

#include "fs/mount/volume_worker.h"

namespace stokefs::overlay {

// Makes it if need be, and has it count as mounted. With no name it is a temporary one, which the
// mounts of one Slurm job share.
Result<scratch::VolumeData> open_volume(const ClusterFile& file, const std::string& name,
                                        const SharedState& shared, Duration patience);

// After the mount has ended. A temporary volume goes with its last mount.
void close_volume(const ClusterFile& file, const scratch::VolumeData& volume,
                  const SharedState& shared);

// In each worker.
Result<void> serve(Session& session, SharedState& shared, const WorkerOptions& options,
                   const scratch::VolumeData& volume, bool shares_locks);

}  // namespace stokefs::overlay
