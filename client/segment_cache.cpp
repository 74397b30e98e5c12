#include "client/segment_cache.h"

namespace stokefs {
namespace {

constexpr size_t kBytesPerHint = 112;  // With the allocator's share.

}  // namespace

std::vector<BlobRange> PlacedSegment::ranges(uint64_t stream_begin, uint64_t stream_end) const {
  std::vector<BlobRange> found;
  for (const BlobPiece& piece : segment.locate(stream_begin, stream_end)) {
    found.push_back({.holders = holders[piece.blob],
                     .blob = segment.blob(piece.blob),
                     .offset = piece.offset,
                     .length = piece.length});
  }
  return found;
}

SharedSegment SegmentCache::find(const Id& version, uint32_t number) {
  const auto entry = entries_.find({version, number});
  return entry ? *entry->segment : nullptr;
}

void SegmentCache::load(const Id& version, uint32_t number, const Fetch& fetch,
                        Callback<SharedSegment> done) {
  const auto known = entries_.find({version, number});
  if (known && *known->segment) {
    done(known->segment);
    return;
  }
  const auto entry = known ? known : std::make_shared<Entry>(std::pair(version, number));
  entry->wait([joined = entry.get(), done = std::move(done)] { done(joined->segment); });
  if (known) {
    return;
  }
  entries_.add(entry, 0);
  const Action fetch_anew = [this, entry, fetch] {
    fetch(lifetime_.guard([this, entry](Result<SharedSegment> segment) {
      added_bytes_ += segment && *segment ? (*segment)->segment.size_bytes() : 0;
      finish(*entry, std::move(segment));
    }));
  };
  if (!overflow_.take) {
    fetch_anew();
    return;
  }
  overflow_.take(version, number,
                 lifetime_.guard([this, entry, fetch_anew](Result<SharedSegment> kept) {
                   if (kept && *kept) {
                     finish(*entry, std::move(kept));
                   } else {
                     fetch_anew();
                   }
                 }));
}

void SegmentCache::make_room() {
  while (!entries_.budget().has_room(0)) {
    const auto evicted = entries_.evict([](const Entry&) { return Duration(); });
    if (!evicted) {
      return;
    }
    if (overflow_.keep) {
      overflow_.keep(evicted->key().first, *evicted->segment);
    }
  }
}

void SegmentCache::lend(uint64_t bytes) {
  lent_.resize(bytes);
  make_room();
}

// The newest segment stays even if it is larger than the budget.
void SegmentCache::finish(Entry& entry, Result<SharedSegment> segment) {
  entry.segment = std::move(segment);
  if (entry.segment && *entry.segment) {
    const PlacedSegment& placed = **entry.segment;
    entry.charge.resize(round_up(placed.segment.size_bytes(), kPageBytes) +
                        (placed.holders.size() * kBytesPerHint));
    make_room();
    entries_.unpin(entry);
  } else {
    entries_.erase(entry);
  }
  entry.wake();
}

}  // namespace stokefs
