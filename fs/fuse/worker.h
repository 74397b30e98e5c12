// The process that answers a mount's requests. It holds nothing that it could not fetch again.
#pragma once

#include "fs/fuse/session.h"

namespace stokefs {

struct WorkerOptions {
  ClusterFile cluster;
  FileSystemOptions file_system;
  Path log;
  TransportChoice transport{};
};

// Returns when the mount is gone, or a stop signal has come.
Result<void> run_worker(Session& session, SharedState& shared, const WorkerOptions& options);

}  // namespace stokefs
