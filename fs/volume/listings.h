// The directories that a mount has open. A listing shows no name that was made after it began, so
// it ends whatever others do. Belongs to the link's loop. A callback may run inside the call.
#pragma once

#include "client/volume/volume_link.h"

namespace stokefs::scratch {

class Listings {
 public:
  // An entry's offset is where to go on after it. Returns false, without taking it, when full.
  using Sink = std::function<bool(const EntryData&)>;

  explicit Listings(VolumeLink& link) : link_(link) {}

  uint64_t open() { return ++last_handle_; }
  void release(uint64_t handle) { open_.erase(handle); }

  // Gives at least one entry, unless the listing is at its end.
  void list(uint64_t handle, uint64_t inode, uint64_t offset, Sink sink, Callback<void> done);

 private:
  struct Open {
    uint64_t newest = 0;  // Of the offsets that it shows; 0 before it has begun.
    uint64_t after = 0;
    ListingData page;  // Of those that follow.
  };

  VolumeLink& link_;
  std::map<uint64_t, std::shared_ptr<Open>> open_;
  uint64_t last_handle_ = Id::random().low >> 1U;
};

}  // namespace stokefs::scratch
