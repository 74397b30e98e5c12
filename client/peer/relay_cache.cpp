#include "client/peer/relay_cache.h"

namespace stokefs::peer {
namespace {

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

void RelayCache::read(const BlobRange& range, Deadline deadline, const Fetch& fetch,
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
    const auto loading = cache_.prefetch(stream, begin, end, deadline, forget_failure);
    if (!loading) {
      done(fail(Errc::busy, "it has no memory to spare"));
      return;
    }
    loading->on_evicted = [](bool) {};  // With that, it stays though it has been read.
  }
  cache_.read(stream, sealed_size(range.offset), sealed_size(range.offset + range.length), deadline,
              std::move(done));
}

}  // namespace stokefs::peer
