// Puts an archive's small members into the order of the index before they are packed, as far as
// memory allows: a mount fetches neighbours in that order together. For one thread.
#pragma once

#include "transfer/stage/packer.h"

namespace stokefs {

class SortingWindow {
 public:
  // It holds up to twice the bytes, since one window drains while the next fills.
  SortingWindow(Packer::Lane& lane, uint64_t window_bytes)
      : lane_(lane), window_bytes_(window_bytes) {}

  // Memory for the next member, of at most kMaxBlobBytes.
  Buffer room_for(size_t size);

  Result<void> add(std::string path, const ChunkNote& note, Buffer bytes);
  Result<void> flush();

 private:
  struct Held {
    std::string path;
    size_t name_start = 0;
    ChunkNote note;
    Buffer bytes;

    [[nodiscard]] std::string_view folder() const {
      return std::string_view(path).substr(0, name_start);
    }
    [[nodiscard]] uint64_t cost() const { return sizeof(Held) + path.size() + bytes.size(); }
  };

  Result<void> drain(uint64_t bytes);
  Result<void> turn(bool keeps_open_folder);

  Packer::Lane& lane_;
  uint64_t window_bytes_;
  Buffer slab_;  // Its unused rest.
  std::deque<Held> filling_;
  uint64_t filled_bytes_ = 0;
  std::deque<Held> draining_;
};

}  // namespace stokefs
