// Checks every stored byte of a version.
#pragma once

#include "client/tree_reader.h"

namespace stokefs {

struct DamagedFile {
  std::string path;
  std::string reason;
};

struct Verified {
  std::vector<DamagedFile> files;  // That cannot be read whole from any mix of copies.

  // Copies of blobs that have several. Their stores report the damaged ones for repair.
  uint64_t damaged_copies = 0;
  uint64_t unreachable_copies = 0;
};

// Fails if it could not look at every file.
Result<Verified> verify(Cluster& cluster, const wire::VersionInfoData& version, Duration timeout,
                        Progress& progress);

}  // namespace stokefs
