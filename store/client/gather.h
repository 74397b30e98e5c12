// Turns many small ranges, in any order, into a few large ones. Files that were packed in another
// order than the index's would else cost a disk read each. No I/O happens here.
#pragma once

#include "store/client/blob_reader.h"

namespace stokefs {

class Gather {
 public:
  // Joins ranges of a blob that share a block or lie in neighbouring ones, so no other is read.
  explicit Gather(std::span<const BlobRange> wanted);

  [[nodiscard]] const std::vector<BlobRange>& ranges() const { return ranges_; }

  // From the bytes of ranges(), joined, gives those that were wanted.
  [[nodiscard]] Buffer arrange(const Buffer& read) const;

 private:
  struct Piece {
    size_t start = 0;  // In what is read.
    size_t length = 0;
  };

  std::vector<BlobRange> ranges_;
  std::vector<Piece> pieces_;
  size_t wanted_bytes_ = 0;
};

// Where gathering pays, it replaces the ranges, and has `done` get the bytes of the original ones.
// None of them is a hole.
void gather_if_worthwhile(std::vector<BlobRange>& ranges, Callback<Buffer>& done);

}  // namespace stokefs
