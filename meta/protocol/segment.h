// One immutable piece of a version's index, read in place. docs/formats.md has the layout.
// Safe to read from any thread.
#pragma once

#include <sys/stat.h>

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "core/buffer.h"
#include "core/id.h"
#include "meta/protocol/index_generated.h"

namespace stokefs {

constexpr uint32_t kFirstIndexFormat = 1;
constexpr uint32_t kIndexFormat = 3;
constexpr size_t kEntryFields = 13;
constexpr size_t kMaxNameBytes = 255;
constexpr size_t kMaxLinkTargetBytes = 4095;
constexpr uint64_t kMaxFileBytes = 2048 * kGiB;  // Keeps one file's extents within one message.
constexpr uint64_t kMaxEntries = 0xFFFF'FFFE;

// Follows a segment's FlatBuffer, in this and every later format.
struct SegmentTrailer {
  uint32_t format = kIndexFormat;
  uint32_t crc = 0;  // Of all before it, bound to the version's id and the segment's number.
};

inline bool is_directory(const wire::Entry& entry) {
  return S_ISDIR(entry.mode());
}
inline bool is_file(const wire::Entry& entry) {
  return S_ISREG(entry.mode());
}
inline bool is_link(const wire::Entry& entry) {
  return S_ISLNK(entry.mode());
}
inline uint32_t first_child(const wire::Entry& entry) {
  return entry.data() & 0xFFFF'FFFFU;
}
inline uint32_t child_count(const wire::Entry& entry) {
  return static_cast<uint32_t>(entry.data() >> 32U);
}

// Orders siblings as their paths sort: a directory's name counts as ending in a slash.
std::strong_ordering compare_siblings(std::string_view left, bool left_is_directory,
                                      std::string_view right, bool right_is_directory);

// A stretch of one of a segment's blobs.
struct BlobPiece {
  uint32_t blob = 0;  // Its number in the segment.
  uint32_t offset = 0;
  uint32_t length = 0;
};

class Segment {
 public:
  // Checks everything that the accessors rely on. The bytes must be 8-byte aligned.
  static Result<Segment> open(Buffer bytes, const Id& version, uint32_t number);

  // For bytes that open() has taken before. It checks only that they are still those.
  static Result<Segment> reopen(Buffer bytes, const Id& version, uint32_t number);

  // It holds the positions from first() up to end().
  [[nodiscard]] uint32_t first() const { return first_; }
  [[nodiscard]] uint32_t end() const { return first_ + count_; }
  [[nodiscard]] wire::Entry at(uint32_t position) const;

  [[nodiscard]] std::string_view name(const wire::Entry& entry) const;
  [[nodiscard]] std::string_view link_target(const wire::Entry& entry) const;
  [[nodiscard]] const wire::Owner& owner(const wire::Entry& entry) const;
  [[nodiscard]] std::string_view xattrs(const wire::Entry& entry) const;  // Packed.

  // True for the first hard link of a file that is not empty. Such entries lie in the stream in
  // the order of their positions, and do not overlap.
  [[nodiscard]] bool has_data(uint32_t position) const;

  // Where the stream between two offsets is stored. Each must be within or at the end of a file.
  [[nodiscard]] std::vector<BlobPiece> locate(uint64_t begin, uint64_t end) const;
  [[nodiscard]] bool is_hole(uint64_t begin, uint64_t end) const;

  [[nodiscard]] size_t blob_count() const { return blobs_.size(); }
  [[nodiscard]] Id blob(size_t number) const { return flatbuffers::UnPack(blobs_[number]); }
  [[nodiscard]] const Buffer& bytes() const { return bytes_; }
  [[nodiscard]] size_t size_bytes() const { return bytes_.size(); }

 private:
  struct Field {
    uint64_t base = 0;
    uint64_t step = 0;
    uint64_t mask = 0;
    uint32_t offset = 0;
  };

  bool take_rows(const wire::IndexSegment& table);
  [[nodiscard]] bool extents_are_sound() const;
  [[nodiscard]] bool entry_is_sound(uint32_t position) const;
  [[nodiscard]] bool is_sound() const;

  Buffer bytes_;
  uint32_t first_ = 0;
  uint64_t stream_end_ = 0;
  uint32_t count_ = 0;
  size_t row_bytes_ = 0;
  const uint8_t* rows_ = nullptr;
  std::array<Field, kEntryFields> fields_;
  std::string_view names_;
  std::span<const wire::Owner> owners_;
  std::string_view xattrs_;
  std::span<const uint32_t> xattr_ends_;
  std::span<const wire::Uid> blobs_;
  std::span<const wire::Extent> extents_;
};

// Inline, so that a caller pays only for the fields that it uses. The trailer follows the last row,
// so eight bytes can always be read.
inline wire::Entry Segment::at(uint32_t position) const {
  STOKEFS_CHECK(position >= first() && position < end());
  const uint64_t number = position - first_;
  const auto wide = [&, row = rows_ + (number * row_bytes_)](size_t which) {
    const Field& field = fields_[which];
    uint64_t word = 0;
    std::memcpy(&word, row + field.offset, sizeof(word));
    return field.base + (number * field.step) + (word & field.mask);
  };
  const auto plain = [&](size_t which) { return static_cast<uint32_t>(wide(which)); };
  const auto narrow = [&](size_t which) { return static_cast<uint16_t>(wide(which)); };
  return {wide(0),   wide(1),    static_cast<int64_t>(wide(2)),
          plain(3),  plain(4),   plain(5),
          plain(6),  plain(7),   plain(8),
          narrow(9), narrow(10), narrow(11),
          narrow(12)};
}

inline bool Segment::has_data(uint32_t position) const {
  const wire::Entry entry = at(position);
  return is_file(entry) && entry.size() > 0 && entry.inode() == position;
}

}  // namespace stokefs
