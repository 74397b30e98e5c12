// Undoes gzip, zstd, xz, lzma, lzip, lz4, bzip2 and compress.
#pragma once

#include "transfer/archive/stream.h"

namespace stokefs {

// Null if the input is not compressed. The stream ends without an error only once every checksum
// of the input has been checked.
Result<std::unique_ptr<Stream>> decompress(Stream& input);

}  // namespace stokefs
