// The blocks that a mount holds in memory for its children in the trees. They stay sealed, so that
// each node that they pass through can check them. Belongs to one event loop. A callback may run
// inside the call.
#pragma once

#include "client/read/read_cache.h"
#include "store/client/blob_reader.h"
#include "store/protocol/blob.h"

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

  // Gives the sealed blocks as parts, or Errc::busy if there is no room for them. Once so many
  // `readers` have had what is here of a blob, it soon goes, which spares the node fresh memory.
  void read(const BlobRange& range, size_t readers, Deadline deadline, const Fetch& fetch,
            Callback<std::vector<Buffer>> done);

  void forget(const Id& blob);
  void expire(Duration idle) { cache_.expire(idle); }

  [[nodiscard]] uint64_t used_bytes() const { return cache_.budget().used_bytes(); }

 private:
  using Stretch = std::pair<uint64_t, uint64_t>;

  struct Use {
    uint64_t held_bytes = 0;
    uint64_t read_bytes = 0;
  };

  [[nodiscard]] std::vector<Stretch> gaps_in(const BlobRange& range) const;
  void count_read(const BlobRange& range, size_t readers);
  void count_eviction(const Id& blob, uint64_t bytes);

  ReadCache cache_;  // A blob's stream is its sealed blocks.
  std::map<Id, Use> uses_;

  // Those that all readers have had, oldest first, each with its size at the time.
  std::deque<std::pair<Id, uint64_t>> spent_;
  uint64_t spent_bytes_ = 0;
};

}  // namespace stokefs::peer
