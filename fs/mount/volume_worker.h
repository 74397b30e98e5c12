// What is special about mounting a volume.
#pragma once

#include "client/volume/volume_link.h"
#include "fs/mount/worker.h"

namespace stokefs::scratch {

// Waits while it is being restored. Runs the loop.
Result<ListedVolume> find_mountable(Clients& clients, const std::string& name, Duration patience);

// Has the volume count as mounted until the first worker takes over.
Result<void> announce_mount(const ClusterFile& file, const VolumeData& volume,
                            const SharedState& shared);

// In each worker.
Result<void> serve_volume(stokefs::Session& session, SharedState& shared,
                          const WorkerOptions& options, const VolumeData& volume);

}  // namespace stokefs::scratch
