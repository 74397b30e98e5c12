// The segments of indexes that a client has in memory. Belongs to one event loop; a segment may be
// read from any thread.
#pragma once

#include <memory>

#include "core/loading_cache.h"
#include "meta/protocol/segment.h"
#include "store/client/store_client.h"

namespace stokefs {

struct PlacedSegment {
  Segment segment;
  uint32_t number = 0;
  std::vector<Holders> holders;  // Of each of its blobs.

  [[nodiscard]] std::vector<BlobRange> ranges(uint64_t stream_begin, uint64_t stream_end) const;

  // Whether the pool seems to lack that byte of the stream, so that its neighbours come no cheaper.
  [[nodiscard]] bool is_at_source(uint64_t stream_offset) const {
    return ranges(stream_offset, stream_offset + 1).front().is_at_source();
  }
};

using SharedSegment = std::shared_ptr<const PlacedSegment>;

// The most recently used segments of any number of versions.
class SegmentCache {
 public:
  using Fetch = std::function<void(Callback<SharedSegment>)>;

  explicit SegmentCache(uint64_t budget_bytes) : entries_(budget_bytes) {}

  // Null if it is absent, or has yet to arrive.
  SharedSegment find(const Id& version, uint32_t number);

  // Calls `fetch`, unless the segment is here or on its way. A null segment is not kept.
  void load(const Id& version, uint32_t number, const Fetch& fetch, Callback<SharedSegment> done);

  // Leaves so much of its budget to another use, until the next call.
  void lend(uint64_t bytes);

  // Somewhere to keep what it evicts. `take` gives a null segment if it lacks that one.
  struct Overflow {
    std::function<void(const Id& version, const SharedSegment&)> keep;
    std::function<void(const Id& version, uint32_t number, Callback<SharedSegment>)> take;
  };
  void overflow_to(Overflow overflow) { overflow_ = std::move(overflow); }

  // Of all the segments that it has ever fetched.
  [[nodiscard]] uint64_t added_bytes() const { return added_bytes_; }

 private:
  struct Entry : CacheEntry<std::pair<Id, uint32_t>> {
    using CacheEntry::CacheEntry;

    Result<SharedSegment> segment = SharedSegment();
  };

  void finish(Entry& entry, Result<SharedSegment> segment);
  void make_room();

  Overflow overflow_;
  LoadingCache<Entry> entries_;
  ByteBudget::Charge lent_ = entries_.budget().charge(0);
  uint64_t added_bytes_ = 0;
  Lifetime lifetime_;
};

}  // namespace stokefs
