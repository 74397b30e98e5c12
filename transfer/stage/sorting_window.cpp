#include "transfer/stage/sorting_window.h"

#include <algorithm>

#include "transfer/source/path.h"

namespace stokefs {

Buffer SortingWindow::room_for(size_t size) {
  if (slab_.size() < size) {
    slab_ = Buffer(kMaxBlobBytes);
  }
  Buffer room = slab_.slice(0, size);
  slab_ = slab_.slice(size, slab_.size() - size);
  return room;
}

Result<void> SortingWindow::add(std::string path, const ChunkNote& note, Buffer bytes) {
  const size_t name_start = folder_of(path).size();
  filling_.push_back({std::move(path), name_start, note, std::move(bytes)});
  filled_bytes_ += filling_.back().cost();
  TRY(drain(filling_.back().cost()));
  return filled_bytes_ < window_bytes_ ? Result<void>() : turn(true);
}

Result<void> SortingWindow::drain(uint64_t bytes) {
  for (; bytes > 0 && !draining_.empty(); draining_.pop_front()) {
    Held& held = draining_.front();
    bytes = minus_or_zero(bytes, held.cost());
    TRY(lane_.add({.note = held.note, .bytes = std::move(held.bytes)}));
  }
  return {};
}

// tar stores one folder after another, so the last is likely to go on.
Result<void> SortingWindow::turn(bool keeps_open_folder) {
  TRY(drain(UINT64_MAX));
  std::swap(filling_, draining_);
  filled_bytes_ = 0;
  auto kept = draining_.end();
  while (keeps_open_folder && kept != draining_.begin() && filled_bytes_ <= window_bytes_ / 2 &&
         std::prev(kept)->folder() == draining_.back().folder()) {
    filled_bytes_ += (--kept)->cost();
  }
  if (filled_bytes_ <= window_bytes_ / 2) {
    std::move(kept, draining_.end(), std::back_inserter(filling_));
    draining_.erase(kept, draining_.end());
  } else {
    filled_bytes_ = 0;
  }
  std::ranges::sort(draining_, [](const Held& left, const Held& right) {
    const int order = left.folder().compare(right.folder());
    return order != 0 ? order < 0 : left.path < right.path;
  });
  return {};
}

Result<void> SortingWindow::flush() {
  TRY(turn(false));
  TRY(drain(UINT64_MAX));
  return lane_.flush();
}

}  // namespace stokefs
