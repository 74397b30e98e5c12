// Reads those of a local file's extended attributes that are kept.
#pragma once

#include "core/result.h"

namespace stokefs {

// Packed. It follows links, and gives none where the file system has none.
Result<std::string> read_xattrs(const std::string& path);

}  // namespace stokefs
