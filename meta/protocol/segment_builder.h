// Writes a version's index, one segment after another, from entries given in order of position.
#pragma once

#include <ctime>
#include <map>
#include <string>

#include "meta/protocol/segment.h"

namespace stokefs {

// index.fbs says what the fields mean.
struct NewEntry {
  std::string_view name;
  std::string_view link_target;
  uint32_t mode = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  timespec mtime{};
  uint64_t size = 0;
  uint32_t links = 1;
  uint32_t inode = 0;
  uint32_t rank = 0;
  uint32_t files = 0;
  uint32_t first_child = 0;
  uint32_t child_count = 0;
  std::string_view xattrs;  // Packed.
};

class SegmentBuilder {
 public:
  explicit SegmentBuilder(const Id& version) : version_(version) {}

  void add(const NewEntry& entry);

  // Says where the next bytes of the file that was added last are stored.
  void add_data(const Id& blob, uint32_t offset, uint32_t length);
  void add_hole(uint32_t length);

  // Whether the segment should be finished before another entry is added.
  [[nodiscard]] bool full() const;
  [[nodiscard]] bool empty() const { return entries_.empty(); }

  // Gives the segment's bytes and begins the next.
  Buffer finish();

  // The first position of each finished segment, and the position of the next entry.
  [[nodiscard]] const std::vector<uint32_t>& starts() const { return starts_; }
  [[nodiscard]] uint32_t next_position() const { return next_position_; }

 private:
  uint16_t number_of(std::string_view xattrs);

  Id version_;
  std::vector<uint32_t> starts_;
  uint32_t next_position_ = 0;

  std::vector<wire::Entry> entries_;
  std::string names_;
  std::vector<wire::Owner> owners_;
  std::map<std::pair<uint32_t, uint32_t>, uint16_t> owner_numbers_;
  std::string xattrs_;
  std::vector<uint32_t> xattr_ends_;
  std::map<std::string, uint16_t> xattr_numbers_;
  std::vector<Id> blobs_;
  std::map<Id, uint32_t> blob_numbers_;
  std::vector<wire::Extent> extents_;
  uint64_t stream_end_ = 0;
  bool awaiting_data_ = false;  // The last entry's offset in the stream is not fixed yet.
};

}  // namespace stokefs
