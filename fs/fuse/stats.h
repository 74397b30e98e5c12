// A mount's counters, as JSON, which an ioctl on its root directory gives.
#pragma once

#include <sys/ioctl.h>

#include <array>
#include <string>

#include "core/file.h"
#include "fs/fuse/shared_state.h"

namespace stokefs {

struct FileSystemOptions;

using StatsText = std::array<char, 16000>;  // Ends with a zero byte.
constexpr unsigned kStatsIoctl = _IOR('K', 1, StatsText);

// In the worker. `log` is empty for a mount in the foreground.
std::string describe_stats(const SharedState& shared, const FileSystemOptions& options,
                           const Path& log, std::string_view transport);

// In any process that may read the mount.
Result<std::string> read_stats(const Path& point);

}  // namespace stokefs
