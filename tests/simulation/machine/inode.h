// A file or a folder on a simulated disk, and what of a file's bytes a power cut may lose. Only the
// thread whose turn it is may use it.
//
// Its descriptor keeps the content of a file whose removal may be undone. A truncation and a change
// of attributes are durable at once.
#pragma once

#include <sys/stat.h>

#include <deque>
#include <string>

#include "core/file.h"

namespace stokefs::simulation {

// Leads to what the descriptor has open, even if that has no name.
Path path_of_descriptor(int fd);

class Inode {
 public:
  // What a sync makes durable, which is all that was written before it began.
  struct SyncPoint {
    uint64_t size_bytes = 0;
    uint64_t writes = 0;
  };

  explicit Inode(Fd fd) : fd_(std::move(fd)) {}

  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] struct stat status() const;

  void before_write(uint64_t offset, uint64_t length);
  [[nodiscard]] SyncPoint begin_sync() const;
  void end_sync(const SyncPoint& point);

  // Each sector that is not synced is left with any content that it has had since it last was.
  void lose_power();

  // Undoes a removal. If that was of its last name, it becomes a copy with another inode number.
  void restore(const Inode& folder, const std::string& name);

 private:
  struct OldSector {
    uint64_t write = 0;  // The number of the write that replaced it.
    uint64_t offset = 0;
    std::string bytes;
  };

  void lose_overwrites(int writable) const;
  void lose_appends(int writable) const;

  Fd fd_;
  uint64_t synced_bytes_ = 0;
  uint64_t writes_ = 0;
  std::deque<OldSector> overwritten_;  // The oldest is first.
};

}  // namespace stokefs::simulation
