// What a zip's central directory says and libarchive does not pass on: how many members there are,
// which system made each, and their names as they are stored, before any Unicode normalisation.
#pragma once

#include "transfer/archive/stream.h"

namespace stokefs {

struct ZipRecord {
  uint16_t piece = 0;   // Of a split zip.
  uint64_t offset = 0;  // In that piece.
  uint32_t crc = 0;
  uint32_t unix_mode = 0;  // Or 0 if it has none.
  bool is_deflate64 = false;
  bool is_utf8 = false;
  std::string name;
};

// The records that end a zip lie within so many of its last bytes.
constexpr size_t kZipTailBytes = 65 * kKiB;

// With which the first piece of a split zip begins.
constexpr std::string_view kSplitZipMagic = "PK\7\10";

Result<void> check_zip_count(Bytes tail, uint64_t members);

// In the order in which the members are stored.
Result<std::deque<ZipRecord>> read_zip_directory(FileStream& file);

// In a zip that is not split.
Result<void> seek_to_data(FileStream& file, const ZipRecord& record);

}  // namespace stokefs
