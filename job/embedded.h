// The embedded cluster: one metadata service and one store, on loopback, in the background, with
// everything they keep under one directory.
#pragma once

#include <optional>

#include "client/defaults.h"

namespace stokefs {

// In the default directory, which this makes if need be.
Result<Path> default_mount_log();

struct EmbeddedOptions {
  Path directory;
  std::optional<uint64_t> capacity;
  std::optional<Path> mount_point;
};

// Starts whatever is not running, and returns when all of it is ready.
Result<void> start_embedded(const EmbeddedOptions& options);

// Unmounts what start_embedded mounted and stops the daemons. Gives false if nothing was running.
Result<bool> stop_embedded(const Path& directory);

}  // namespace stokefs
