// Checks every stored byte of a version.
#pragma once

#include "fs/client/tree_reader.h"

namespace stokefs {

struct DamagedFile {
  std::string path;
  std::string reason;
};

// Gives every file that cannot be read whole. Fails if it could not look at all of them.
Result<std::vector<DamagedFile>> verify(Cluster& cluster, const wire::VersionInfoData& version,
                                        Duration timeout, Progress& progress);

}  // namespace stokefs
