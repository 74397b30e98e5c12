// systemd-tmpfiles deletes what has lain unused in /var/tmp for 30 days. It spares files that have
// the sticky bit, and all that is in a locked directory. Where a file system has neither, these do
// nothing.
#pragma once

#include <sys/stat.h>

#include "core/file.h"

namespace stokefs {

constexpr mode_t kLastingFileMode = S_ISVTX | S_IRUSR | S_IWUSR;

void exempt_from_ageing(const Path& file);
void exempt_from_ageing(const Path& file, const struct stat& status);

// For as long as the descriptor is open.
Fd hold_against_ageing(const Path& directory);

}  // namespace stokefs
