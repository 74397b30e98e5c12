// Lists the sources of a stage as one tree. Blocks, and reads no file's content.
#pragma once

#include "fs/client/progress.h"
#include "fs/stage/listing.h"

namespace stokefs {

// A folder gives its contents, and a file gives itself. Folders of the same path merge; any other
// clash is an error.
Result<Listing> scan_sources(const std::vector<Path>& sources, bool follow_links,
                             Progress& progress);

// Whether a link in a directory `depth` levels below the root points out of the tree.
bool leaves_tree(std::string_view target, size_t depth);

}  // namespace stokefs
