#include "client/blob_reservations.h"

#include <algorithm>

namespace stokefs {
namespace {

// It reserves what it has taken in this time, when a quarter of that is left.
constexpr Duration kReservedTime = 250ms;
constexpr size_t kRefillShare = 4;

constexpr size_t kLeastReservedBlobs = 8;  // Fewer would save no transactions.

}  // namespace

// Rebalancing moves blobs in the order of their ids' lowest bytes. Multiples of the golden ratio
// there make any stretch of that order an even sample of the stream, which so stays striped.
Id spread_id(uint64_t number) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const uint64_t place = number * kGoldenRatio;
  Id id = Id::random();
  id.high = (id.high << 16U) | ((place >> 40U) & 0xFF00U) | (place >> 56U);
  return id;
}

std::optional<BlobReservations::Reservation> BlobReservations::take() {
  const std::lock_guard lock(mutex_);
  takes_.push_back(Clock::now());
  if (takes_.size() > kMostReservedBlobs) {
    takes_.pop_front();
  }
  if (held_.empty() || takes_.back() >= held_until_) {
    return std::nullopt;
  }
  Reservation taken = std::move(held_.front());
  held_.pop_front();
  return taken;
}

void BlobReservations::top_up() {
  std::unique_lock lock(mutex_);
  const Deadline since = Clock::now() - kReservedTime;
  const size_t taken = takes_.end() - std::ranges::lower_bound(takes_, since);
  const size_t wanted = std::min(taken, most_);
  const size_t held = held_.size();
  lock.unlock();
  if (is_reserving_ || wanted < kLeastReservedBlobs || held > wanted / kRefillShare) {
    return;
  }
  std::vector<Id> blobs;
  std::vector<wire::BlobWishData> wishes;
  while (held + blobs.size() < wanted) {
    wishes.push_back({.id = blobs.emplace_back(spread_id(next_number_++)),
                      .stored_bytes = stored_size(kMaxBlobBytes),
                      .length = kMaxBlobBytes});
  }
  is_reserving_ = true;
  reserve_(std::move(wishes),
           lifetime_.guard([this, blobs, asked = Clock::now()](const auto& reply) {
             on_reserved(blobs, asked + meta_rpc::kReservationTime, reply);
           }));
}

void BlobReservations::on_reserved(std::vector<Id> blobs, Deadline until,
                                   const Result<wire::PlacementsData>& placements) {
  is_reserving_ = false;
  const bool is_whole = placements && placements->blobs.size() == blobs.size();
  if (is_whole && releasing_.empty()) {
    const std::lock_guard lock(mutex_);
    for (size_t i = 0; i < blobs.size(); ++i) {
      held_.push_back({blobs[i], placements->blobs[i].stores});
    }
    held_until_ = until;
    expiry_.start(std::max(until - Clock::now(), Duration()), [this] { release_held(); });
  } else {
    release_(std::move(blobs));
  }
  hear(placements);
  for (const Action& done : std::exchange(releasing_, {})) {
    done();
  }
}

void BlobReservations::hear(const Result<wire::PlacementsData>& placements) {
  most_ = placements ? placements->reservable_bytes / kMaxBlobBytes : 0;
  if (most_ < kLeastReservedBlobs) {
    release_held();
  }
}

void BlobReservations::release_all(Action done) {
  {
    const std::lock_guard lock(mutex_);
    takes_.clear();
  }
  release_held();
  if (is_reserving_) {
    releasing_.push_back(std::move(done));
  } else {
    done();
  }
}

void BlobReservations::release_held() {
  expiry_.cancel();
  std::vector<Id> blobs;
  {
    const std::lock_guard lock(mutex_);
    for (const Reservation& each : std::exchange(held_, {})) {
      blobs.push_back(each.blob);
    }
  }
  if (!blobs.empty()) {
    release_(std::move(blobs));
  }
}

}  // namespace stokefs
