// Finds a path in an index as the kernel would, through symbolic links and "..".
#pragma once

#include "client/index.h"

namespace stokefs {

using MaySearch = std::function<bool(const Node& directory)>;

// Errc::denied if the path leaves the dataset. A directory that may not be searched seems empty.
Result<Node> follow_path(IndexView& view, Node from, std::string_view path,
                         const MaySearch& may_search = {});

}  // namespace stokefs
