// Which of a file's chunks are holes, in a form that costs nothing for a file that has none.
#pragma once

#include <string>

#include "core/result.h"

namespace stokefs {

// Chunks must be added in order.
void add_hole(std::string& holes, uint64_t chunk);
bool is_hole(std::string_view holes, uint64_t chunk);

// Those of an open file. None where its file system cannot tell.
std::string find_holes(int fd, uint64_t size, uint64_t chunk_bytes);

}  // namespace stokefs
