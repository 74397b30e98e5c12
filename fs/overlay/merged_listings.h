// Lists a directory that has changed: first what is left of the dataset's entries, and then the
// volume's.
#pragma once

#include "fs/overlay/copier.h"
#include "fs/volume/listings.h"

namespace stokefs::overlay {

class MergedListings {
 public:
  MergedListings(FileSystem& lower, scratch::VolumeLink& link, const Marks& marks, Copier& copier)
      : lower_(lower), marks_(marks), copier_(copier), upper_(link) {}

  uint64_t open() { return upper_.open(); }
  void release(uint64_t handle) { upper_.release(handle); }

  // As DatasetTree::list.
  void list(uint64_t handle, uint64_t node, uint64_t offset, const DatasetTree::ListSink& sink,
            const Callback<void>& done);

 private:
  struct Request {
    uint64_t handle = 0;
    uint64_t node = 0;
    DatasetTree::ListSink sink;
    Callback<void> done;
  };

  void list_lower(const Request& request, uint64_t offset);
  void list_upper(const Request& request, uint64_t folder, uint64_t after);
  void give_upper(const Request& request, uint64_t folder,
                  const std::vector<scratch::EntryData>& entries,
                  const std::vector<bool>& are_lower);

  FileSystem& lower_;
  const Marks& marks_;
  Copier& copier_;
  scratch::Listings upper_;
};

}  // namespace stokefs::overlay
