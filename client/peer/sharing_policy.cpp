#include "client/peer/sharing_policy.h"

#include <algorithm>

namespace stokefs::peer {
namespace {

constexpr uint64_t kLeastBytesPerS =
    256 * kMiB;  // That the stores should have spare for each mount.

// A pool's network may be slower than its disks, which shows only in the time that reads take.
// That time says nothing while the host is short of cores, which peers would only keep busier.
constexpr Duration kSlowStoreRead = 25ms;
constexpr unsigned kSlowReadsForStrain = 24;  // More than one hiccup holds up.
constexpr Duration kStrainTime = 10s;

// A job that outnumbers the pool is taken to load the same files everywhere when it starts, or goes
// on after a pause. The node that is ahead always asks first, and earns its credit only by
// answering the others.
constexpr Duration kPauseBetweenPhases = 2s;
constexpr unsigned kFirstCredit = 256;  // The others may start some seconds later.
constexpr unsigned kMaxCredit = 512;
constexpr unsigned kGainPerShare = 8;

// A detour costs a small read more, since the store would have answered it at once.
constexpr uint64_t kLargeRequestBytes = 128 * kKiB;
constexpr unsigned kSmallRequestCost = 8;

// Without credit, all nodes send the same few MiB through the trees, and so notice a change.
constexpr uint64_t kMibPerSample = 32;

}  // namespace

void SharingPolicy::on_swarm(size_t members, uint64_t spare_bytes_per_s) {
  const bool is_outnumbered = members * kLeastBytesPerS > spare_bytes_per_s;
  if (!std::exchange(is_pool_outnumbered_, is_outnumbered) && is_outnumbered) {
    credit_ = std::max(credit_, kFirstCredit);
  }
}

void SharingPolicy::on_store_read(Duration took, Deadline now) {
  last_active_ = now;
  if (took <= kSlowStoreRead || are_cores_busy_()) {
    slow_reads_ -= std::min(slow_reads_, 1U);
  } else if (slow_reads_ < kSlowReadsForStrain) {
    ++slow_reads_;
  } else {
    strained_until_ = now + kStrainTime;
  }
}

void SharingPolicy::on_answer(uint64_t bytes, bool was_shared, Deadline now) {
  const unsigned cost = bytes < kLargeRequestBytes ? kSmallRequestCost : 1;
  if (!was_shared) {
    credit_ -= std::min(credit_, cost);
    return;
  }
  credit_ = std::min(credit_ + (kGainPerShare * cost), kMaxCredit);
  last_shared_ = now;
  strained_until_ = now + kStrainTime;  // The stores may be idle only because of the sharing.
}

bool SharingPolicy::are_stores_strained(Deadline now) const {
  return is_pool_outnumbered_ || now < strained_until_;
}

bool SharingPolicy::shares_all(Deadline now) {
  if (std::exchange(last_active_, now) < now - kPauseBetweenPhases && is_pool_outnumbered_) {
    credit_ = std::max(credit_, kFirstCredit);
  }
  return credit_ > 0 && are_stores_strained(now);
}

bool SharingPolicy::shares(const BlobRange& range, Deadline now) {
  const bool is_sample = (range.blob.high + (range.offset / kMiB)) % kMibPerSample == 0;
  return shares_all(now) || (is_sample && are_stores_strained(now));
}

}  // namespace stokefs::peer
