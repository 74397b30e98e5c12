// Loads part of a mount ahead of a job, by reading it in order with the caller's own rights.
#pragma once

#include "client/progress.h"
#include "core/file.h"

namespace stokefs {

struct Warmed {
  uint64_t files = 0;
  uint64_t bytes = 0;
  uint64_t failures =
      0;  // Files and directories that could not be read. The first few are warned of.
};

// `path` is a directory or a file under a mount. Symbolic links below it are not followed.
Result<Warmed> warm(const Path& path, Progress& progress);

}  // namespace stokefs
