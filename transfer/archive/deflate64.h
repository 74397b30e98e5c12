// Undoes Deflate64, with which Windows compresses a zip's large members, and which neither zlib nor
// libarchive reads. It is RFC 1951 with a window of 64 KiB and longer matches.
#pragma once

#include "transfer/archive/stream.h"

namespace stokefs {

// It may read the input past the end of the compressed data, and checks no checksum.
std::unique_ptr<Stream> inflate64(Stream& input);

}  // namespace stokefs
