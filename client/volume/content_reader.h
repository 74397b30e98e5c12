// Reads what a volume's file has committed, and fetches ahead of those who read it in order.
// Belongs to the link's loop. A callback may run inside the call.
#pragma once

#include "client/read/prefetch.h"
#include "client/read/read_cache.h"
#include "client/volume/fetch.h"

namespace stokefs::scratch {

class ContentReader {
 public:
  // What all files of a client share.
  struct Pool {
    Pool(StoreClient& stores, uint64_t budget_bytes)
        : cache({.budget_bytes = budget_bytes}, [&stores] { return stores.breadth(); }) {}

    ReadCache cache;
    StreamDetector streams;
    uint64_t streams_named = 0;
  };

  // `on_fetched` is told of each fetch before its readers are.
  ContentReader(VolumeLink& link, Pool& pool, uint64_t inode,
                std::function<void(const Fetched&)> on_fetched);

  // Short only at the end of the file, which is thought to have `size` bytes.
  void read(uint64_t offset, uint64_t length, uint64_t size, Callback<std::vector<Buffer>> done);

  // Drops what was fetched ahead, for when the file has changed or has been closed.
  void forget();

 private:
  void prefetch(uint64_t from, uint64_t until, uint64_t size);

  VolumeLink& link_;
  Pool& pool_;
  Lifetime lifetime_;
  ByteStream stream_;
};

}  // namespace stokefs::scratch
