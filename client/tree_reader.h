// Reads everything at or below a path of a version, in the order in which it is stored, with
// several large reads in flight. Runs the cluster's loop.
#pragma once

#include "client/cluster.h"
#include "client/index.h"
#include "client/progress.h"

namespace stokefs {

// An entry, or one stretch of a file. A directory comes before all that is in it, and a file's
// pieces come together and in order.
struct TreePiece {
  std::string path;  // From where the walk began; empty for that entry itself.
  Node node;
  std::string same_as;  // For a further hard link: the path that had the data.
  uint64_t offset = 0;
  uint64_t length = 0;
  Result<Buffer> data = Buffer();  // Errc::damaged if it is lost.
  bool is_hole = false;            // It then has no data.

  [[nodiscard]] bool is_last() const {
    return length == 0 || offset + length == node.entry().size();
  }
};

struct TreeSource {
  wire::VersionInfoData version;
  std::string path;
  Duration timeout{};  // For each request.
};

// Damaged data is for `visit` to judge. Any other error, and any of visit's, ends the walk.
Result<void> read_tree(Cluster& cluster, const TreeSource& source, Progress& progress,
                       const std::function<Result<void>(const TreePiece&)>& visit);

}  // namespace stokefs
