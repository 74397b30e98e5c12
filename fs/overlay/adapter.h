// Puts an overlay together, and answers the FUSE requests that concern a change. It leaves the
// others to the adapter of datasets.
#pragma once

#include "fs/dataset/adapter.h"
#include "fs/overlay/merged_listings.h"
#include "fs/overlay/merged_tree.h"

namespace stokefs::overlay {

class Adapter final : public stokefs::Adapter {
 public:
  struct Layers {
    FileSystem& lower;
    PushFilter& pushes;  // That `lower` goes through.
    scratch::VolumeLink& link;
    scratch::FileSystem& upper;
  };

  static const fuse_lowlevel_ops& operations();

  Adapter(const Layers& layers, Session& session, const SharedState& shared, Stats stats);

  // Before the first request: those of all versions that an earlier worker has shown.
  void load_marks(const Callback<void>& done, uint32_t from_slot = 1);

  [[nodiscard]] bool may_repeat(Bytes request) const override;
  void path_of(uint64_t inode, Callback<std::string> done) override;
  [[nodiscard]] bool is_in_kernel() const { return kernel_.is_in_kernel(); }

 private:
  struct Operations;

  Layers layers_;
  const SharedState& shared_;
  Invalidator kernel_;
  Marks marks_;
  UpperFiles files_;
  Copier copier_;
  MergedTree tree_;
  MergedListings listings_;
};

}  // namespace stokefs::overlay
