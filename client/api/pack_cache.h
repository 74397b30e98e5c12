// Serves the library's small samples from whole packs, where PackPolicy says that those pay.
// A pack is a group of prefetch.h. Belongs to one event loop.
#pragma once

#include "client/read/blob_source.h"
#include "client/read/prefetch.h"

namespace stokefs {

class PackCache {
 public:
  PackCache(StoreClient& stores, uint64_t budget_bytes)
      : source_(source_of(stores)),
        policy_(budget_bytes),
        cache_({.budget_bytes = budget_bytes, .least_idle = 0s},
               [&stores] { return stores.breadth(); }) {}

  // False if the caller has to fetch the bytes itself, as it must if `done` gets an error.
  // `done` may run inside the call.
  bool read(const Id& version, const Node& file, uint64_t offset, uint64_t length,
            Deadline deadline, Callback<Buffer> done);

 private:
  BlobSource source_;
  PackPolicy policy_;
  ReadCache cache_;
};

}  // namespace stokefs
