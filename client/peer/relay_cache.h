// The blocks that a mount holds in memory for its children in the trees. They stay sealed, so that
// each node that they pass through can check them. Belongs to one event loop. A callback may run
// inside the call.
#pragma once

#include "client/read/read_cache.h"

namespace stokefs::peer {

class RelayCache {
 public:
  // Gives the sealed blocks of a range of whole blocks, checked.
  using Fetch = std::function<void(const BlobRange&, Deadline, Callback<Buffer>)>;

  explicit RelayCache(uint64_t budget_bytes);

  // All ranges are of whole blocks.

  // Whether most of it is here, or on its way.
  [[nodiscard]] bool has(const BlobRange& range) const;

  // False if what is on its way takes too much of the budget.
  bool make_room(const BlobRange& range) { return cache_.make_room(sealed_size(range.length)); }

  // Gives the sealed blocks as parts, or Errc::busy if there is no room for them.
  void read(const BlobRange& range, Deadline deadline, const Fetch& fetch,
            Callback<std::vector<Buffer>> done);

  void forget(const Id& blob) { cache_.forget({blob, 0}); }
  void expire(Duration idle) { cache_.expire(idle); }

  [[nodiscard]] uint64_t used_bytes() const { return cache_.budget().used_bytes(); }

 private:
  using Stretch = std::pair<uint64_t, uint64_t>;

  [[nodiscard]] std::vector<Stretch> gaps_in(const BlobRange& range) const;

  ReadCache cache_;  // A blob's stream is its sealed blocks.
};

}  // namespace stokefs::peer
