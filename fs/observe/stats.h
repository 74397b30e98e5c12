// A mount's counters, as JSON, which an ioctl on its root directory gives.
#pragma once

#include <sys/ioctl.h>

#include <array>
#include <string>

#include "core/file.h"

namespace stokefs {

using StatsText = std::array<char, 16000>;  // Ends with a zero byte.
constexpr unsigned kStatsIoctl = _IOR('K', 1, StatsText);

// In any process that may read the mount.
Result<std::string> read_stats(const Path& point);

}  // namespace stokefs
