// Makes one read out of several, which may go to different places.
#pragma once

#include "core/event_loop.h"
#include "store/client/blob_reader.h"

namespace stokefs::peer {

struct SplitRead {
  std::function<bool(const BlobRange&)> goes_alone;
  std::function<void(const BlobRange&, Callback<Buffer>)> read_one;  // It may finish at once.
  std::function<void(std::vector<BlobRange>, Callback<Buffer>)> read_rest;

  // Gives the bytes of all the ranges, joined, or the first error; never inside the call.
  void run(EventLoop& loop, const std::vector<BlobRange>& ranges, Callback<Buffer> done) const;
};

}  // namespace stokefs::peer
