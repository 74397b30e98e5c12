// Keeps the segments that do not fit in memory in a nameless file on the node's disk, where the
// page cache holds as many as it has room for. They are read and not mapped, so that each is
// checked again, and a slow disk stops no other request. Its faults cost only speed. Belongs to one
// event loop.
#pragma once

#include "client/segment_cache.h"
#include "core/file.h"
#include "core/work_pool.h"

namespace stokefs {

class SegmentSpill {
 public:
  SegmentSpill(EventLoop& loop, std::string directory)
      : loop_(loop), directory_(std::move(directory)), writer_(loop, 1) {}

  // As a SegmentCache's Overflow.
  void keep(const Id& version, const SharedSegment& segment);
  void take(const Id& version, uint32_t number, const Callback<SharedSegment>& done);

  // Gives its room back to the disk.
  void forget(const Id& version) {
    files_[version] = std::make_shared<File>(File{.is_closed = true});
  }

 private:
  // A segment's bytes, and then its holders as Placements.
  struct Record {
    uint64_t offset = 0;
    uint32_t segment_bytes = 0;  // 0 until it has been written.
    uint32_t holder_bytes = 0;
    uint32_t holder_crc = 0;
  };

  struct File {
    Fd fd;  // The writer opens it.
    uint64_t size = 0;
    std::unordered_map<uint32_t, Record> records;
    bool is_closed = false;
  };

  Result<void> write(File& file, uint64_t offset, Bytes segment, Bytes holders) const;

  EventLoop& loop_;
  const std::string directory_;
  std::map<Id, std::shared_ptr<File>> files_;  // By version.
  Lifetime lifetime_;
  WorkPool writer_;
};

}  // namespace stokefs
