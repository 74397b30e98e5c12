// Gives a mount a plan, from a list of paths. For any process that may read the mount.
#pragma once

#include "core/file.h"

namespace stokefs {

struct Submitted {
  uint64_t planned = 0;
  uint64_t unusable = 0;  // As in a PlanReply.
  uint64_t left_out = 0;
  std::string first_unusable;
};

// `list` is a file, or "-" for standard input, and is sent as it comes. Its paths start from the
// folder, or begin with it.
Result<Submitted> submit_plan(const Path& folder, const std::string& list, bool is_nul_separated);

}  // namespace stokefs
