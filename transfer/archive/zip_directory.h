// What a zip's central directory says and libarchive does not pass on: how many members there are,
// which system made each, and their names as they are stored, before any Unicode normalisation.
#pragma once

#include "transfer/archive/stream.h"

namespace stokefs {

struct ZipRecord {
  uint16_t piece = 0;   // Of a split zip.
  uint64_t offset = 0;  // In that piece.
  uint64_t packed_bytes = 0;
  uint32_t crc = 0;
  uint32_t unix_mode = 0;  // Or 0 if it has none.
  bool is_deflate64 = false;
  bool is_utf8 = false;
  std::string name;

  // Of a member that has this mode, as far as its own header says.
  [[nodiscard]] uint32_t mode_for(uint32_t mode) const;
};

// With which the first piece of a split zip begins.
constexpr std::string_view kSplitZipMagic = "PK\7\10";

// In the order in which the members are stored.
Result<std::deque<ZipRecord>> read_zip_directory(FileStream& file);

// Gathers the end of a zip that is read from front to back.
class ZipTail {
 public:
  // With each block in turn.
  void add(Bytes block);

  // From the member's own header, which has just been read up to there. Empty unless it is UTF-8.
  [[nodiscard]] std::string_view utf8_name_before(uint64_t position) const;

  // Reading has come to the directory, so no more is dropped.
  void keep_the_rest() { keeps_all_ = true; }
  [[nodiscard]] bool is_too_long() const;

  [[nodiscard]] Result<std::deque<ZipRecord>> read_directory() const;

 private:
  std::string head_;
  std::string tail_;
  uint64_t size_ = 0;
  bool keeps_all_ = false;
};

}  // namespace stokefs
