// Copies a version, or part of one, to a local file system.
#pragma once

#include "client/tree_reader.h"

namespace stokefs {

struct Copied {
  uint64_t files = 0;
  uint64_t bytes = 0;
};

// A directory's contents go into `destination`, which is made if need be; a file goes to that name,
// or into it if it is a directory. Nothing is overwritten, and only whole files get a name.
// Keeps modes, times and links, and owners where it may. Durable when it returns.
Result<Copied> copy_out(Cluster& cluster, const TreeSource& source, const Path& destination,
                        Progress& progress);

}  // namespace stokefs
