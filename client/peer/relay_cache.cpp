#include "client/peer/relay_cache.h"

namespace stokefs::peer {
namespace {

// Some stays, for the children of a peer that has failed, and in case a reader has asked twice.
constexpr uint64_t kMostSpentBytes = 16 * kMiB;

uint32_t unsealed_size(uint64_t sealed_bytes) {
  return static_cast<uint32_t>(sealed_bytes / kSealedBlockBytes * kBlockBytes);
}

}  // namespace

// No fetch waits for its turn: it could wait for a peer that waits for this one.
RelayCache::RelayCache(uint64_t budget_bytes)
    : cache_({.budget_bytes = budget_bytes, .least_idle = 0s, .loading_bytes = budget_bytes},
             [] { return 1; }) {}

std::vector<RelayCache::Stretch> RelayCache::gaps_in(const BlobRange& range) const {
  std::vector<Stretch> gaps;
  const uint64_t end = sealed_size(range.offset + range.length);
  for (uint64_t at = sealed_size(range.offset); at < end;) {
    const auto next = cache_.find({range.blob, 0}, at, end);
    if (!next || next->begin > at) {
      gaps.emplace_back(at, next ? next->begin : end);
    }
    at = next ? next->end : end;
  }
  return gaps;
}

bool RelayCache::has(const BlobRange& range) const {
  uint64_t missing_bytes = 0;
  for (const auto& [begin, end] : gaps_in(range)) {
    missing_bytes += end - begin;
  }
  return 2 * missing_bytes < range.length;
}

void RelayCache::read(const BlobRange& range, size_t readers, Deadline deadline, const Fetch& fetch,
                      Callback<std::vector<Buffer>> done) {
  const ByteStream stream{
      {range.blob, 0},
      [range, fetch](uint64_t begin, uint64_t end, Lane, Deadline until, Callback<Buffer> fetched) {
        fetch({range.holders, range.blob, unsealed_size(begin), unsealed_size(end - begin)}, until,
              std::move(fetched));
      }};
  const auto forget_failure = [this, blob = range.blob](const auto&, const Result<Buffer>& loaded) {
    if (!loaded) {
      forget(blob);
    }
  };
  for (const auto& [begin, end] : gaps_in(range)) {
    uses_[range.blob].held_bytes += end - begin;
    const auto loading = cache_.prefetch(stream, begin, end, deadline, forget_failure);
    if (!loading) {
      count_eviction(range.blob, end - begin);
      done(fail(Errc::busy, "it has no memory to spare"));
      return;
    }
    // With this, it stays though it has been read.
    loading->on_evicted = [this, blob = range.blob, bytes = end - begin](bool) {
      count_eviction(blob, bytes);
    };
  }
  cache_.read(stream, sealed_size(range.offset), sealed_size(range.offset + range.length), deadline,
              std::move(done));
  count_read(range, readers);
}

void RelayCache::count_read(const BlobRange& range, size_t readers) {
  const auto use = uses_.find(range.blob);
  if (use == uses_.end()) {
    return;
  }
  auto& [held_bytes, read_bytes] = use->second;
  const uint64_t before = std::exchange(read_bytes, read_bytes + sealed_size(range.length));
  if (before < readers * held_bytes && read_bytes >= readers * held_bytes) {
    spent_.emplace_back(range.blob, held_bytes);
    spent_bytes_ += held_bytes;
  }
  for (; spent_bytes_ > kMostSpentBytes; spent_.pop_front()) {
    const auto [blob, bytes] = spent_.front();
    spent_bytes_ -= bytes;
    if (const auto old = uses_.find(blob); old != uses_.end() && old->second.held_bytes == bytes) {
      forget(blob);
    }
  }
}

void RelayCache::count_eviction(const Id& blob, uint64_t bytes) {
  if (const auto use = uses_.find(blob); use != uses_.end()) {
    use->second = {minus_or_zero(use->second.held_bytes, bytes), 0};
    if (use->second.held_bytes == 0) {
      uses_.erase(use);
    }
  }
}

void RelayCache::forget(const Id& blob) {
  cache_.forget({blob, 0});
  uses_.erase(blob);
}

}  // namespace stokefs::peer
