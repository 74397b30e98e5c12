// What a zip's central directory says and libarchive does not pass on: how many members there are,
// which system made each, and their names as they are stored, before any Unicode normalisation.
#pragma once

#include "fs/archive/stream.h"

namespace stokefs {

struct ZipRecord {
  uint64_t offset = 0;
  uint32_t crc = 0;
  bool has_unix_mode = false;
  bool is_utf8 = false;
  std::string name;
};

// The records that end a zip lie within so many of its last bytes.
constexpr size_t kZipTailBytes = 65 * kKiB;

Result<void> check_zip_count(Bytes tail, uint64_t members);

// In the order in which the members are stored.
Result<std::deque<ZipRecord>> read_zip_directory(FileStream& file);

}  // namespace stokefs
