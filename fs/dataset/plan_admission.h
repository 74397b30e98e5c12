// Which files a user may put in a plan: those that the kernel would let that user read.
#pragma once

#include "client/index.h"

namespace stokefs {

struct Caller {
  uint32_t uid = 0;
  std::vector<uint32_t> groups;  // The primary one too.
  bool has_unknown_groups = false;
  pid_t pid = 0;
};

// The first hard link of the regular file at the path; or nothing, if the caller cannot read one
// there. It fails only as any query of the view does.
Result<std::optional<Node>> find_readable(IndexView& view, const Node& directory,
                                          std::string_view path, const Caller& caller);

}  // namespace stokefs
