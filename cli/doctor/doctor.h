// Checks what StokeFS needs of this machine and of a cluster.
#pragma once

#include <string>
#include <vector>

#include "transport/cluster_file.h"

namespace stokefs {

struct Finding {
  enum class State : uint8_t { ok, note, failed };  // With a note, StokeFS still works.

  std::string check;
  State state = State::ok;
  std::string detail;
};

// Takes the cluster file, or why there is none.
std::vector<Finding> examine(const Result<ClusterFile>& cluster_file);

}  // namespace stokefs
