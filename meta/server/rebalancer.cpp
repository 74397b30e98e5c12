#include "meta/server/rebalancer.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "meta/volume/volume_table.h"

namespace stokefs {
namespace {

constexpr size_t kBlobsPerRebalancingStep = 2048;
constexpr size_t kBlobsPerLook = 64;
constexpr size_t kMostWaitingMoves = 256;

// It begins for a store that lacks more than this part of its share, and more than a few blobs.
constexpr double kTolerance = 0.2;
constexpr double kLeastLackingBytes = 8 * kMiB;
constexpr double kMostCarriedBytes = 16 * kMiB;

bool is_in_use(const Standing& store) {
  return store.info.up && store.stays();
}

// While a store is away for a moment, nobody knows what the shares will be.
bool is_steady(const Standings& stores) {
  return std::ranges::none_of(stores, [](const auto& each) {
    return each.second.stays() && each.second.is_expected && !each.second.info.up;
  });
}

// What each store in service has beyond its share of all that they have.
std::map<Id, double> excess_of(const Standings& stores, std::map<Id, double> bytes) {
  double all_bytes = 0;
  double all_speed = 0;
  for (const auto& [id, store] : stores) {
    all_bytes += is_in_use(store) ? bytes[id] : 0;
    all_speed += is_in_use(store) ? store.speed : 0;
  }
  std::map<Id, double> excess;
  for (const auto& [id, store] : stores) {
    if (is_in_use(store)) {
      excess[id] = bytes[id] - (all_bytes * store.speed / all_speed);
    }
  }
  return excess;
}

std::map<Id, double> held_bytes(const Standings& stores, const BlobTable& blobs) {
  std::map<Id, double> bytes;
  for (const auto& [id, store] : stores) {
    bytes[id] = static_cast<double>(blobs.account(id).allocated_bytes);
  }
  return bytes;
}

// Leaves each only the room that moves may take: up to half of it, or as full as the pool is.
void limit_room(Standings& stores, const std::map<Id, RepairQueue::Move>& moves) {
  double free = 0;
  double capacity = 1;
  for (const auto& [id, store] : stores) {
    free += is_in_use(store) ? static_cast<double>(store.free_bytes) : 0;
    capacity += is_in_use(store) ? static_cast<double>(store.info.capacity_bytes) : 0;
  }
  for (auto& [id, store] : stores) {
    const double kept =
        std::min(0.5, free / capacity) * static_cast<double>(store.info.capacity_bytes);
    store.free_bytes = minus_or_zero(store.free_bytes, static_cast<uint64_t>(kept));
  }
  for (const auto& [blob, move] : moves) {
    uint64_t& room = stores.at(move.to).free_bytes;
    room = minus_or_zero(room, move.stored_bytes);
  }
}

}  // namespace

void Rebalancer::on_stores_changed() {
  was_cut_short_ |= is_under_way_;
  pass_ = {};
  if (delay_) {
    due_ = Clock::now() + *delay_;
  }
}

uint64_t Rebalancer::remaining_bytes() const {
  if (!is_under_way_) {
    return 0;
  }
  const Standings stores = parts_.stores.standings();
  double lacking = 0;
  for (const auto& [id, excess] : excess_of(stores, held_bytes(stores, parts_.blobs))) {
    lacking += std::max(-excess, 0.0);
  }
  return static_cast<uint64_t>(lacking);
}

void Rebalancer::begin(const Standings& stores) {
  const std::map<Id, double> held = held_bytes(stores, parts_.blobs);
  const double tolerance = std::exchange(was_cut_short_, false) ? 0 : kTolerance;
  const bool is_uneven = std::ranges::any_of(excess_of(stores, held), [&](const auto& each) {
    const double lacking = -each.second;
    return lacking > std::max(kLeastLackingBytes, tolerance * (held.at(each.first) + lacking));
  });
  pass_ = {.earlier_moves = parts_.repairs.finished_moves()};
  if (!is_uneven) {
    return;
  }
  for (const auto& [id, volume] : parts_.volumes.all()) {
    pass_.holders.push_back(id);
  }
  std::vector<const wire::VersionInfoData*> by_last_use;
  for (const wire::VersionInfoData& version : parts_.versions.published()) {
    by_last_use.push_back(&version);
  }
  std::ranges::sort(by_last_use, {}, &wire::VersionInfoData::used_unix_ms);
  std::ranges::transform(by_last_use, std::back_inserter(pass_.holders),
                         &wire::VersionInfoData::id);
}

// A pass moves one copy of a blob at most, so another follows one that has moved anything.
void Rebalancer::conclude() {
  const Pass ended = std::exchange(pass_, {});
  if (ended.has_chosen && parts_.repairs.finished_moves() > ended.earlier_moves) {
    due_ = Clock::now();
    pauses_.reset();
    return;
  }
  if (ended.has_chosen || ended.was_hindered) {
    due_ = Clock::now() + pauses_.peek();
    log::warning("rebalancing waits {} for a store that fails its writes",
                 format_duration(pauses_.next()));
  } else if (is_under_way_) {
    log::info("rebalancing has ended");
  }
  is_under_way_ = false;
}

Result<void> Rebalancer::step() {
  if (!due_ && pass_.holders.empty() && parts_.repairs.is_idle()) {
    conclude();
  }
  const bool is_due = due_ && Clock::now() >= *due_;
  if (pass_.holders.empty() && !(is_due && parts_.repairs.is_idle())) {
    return {};
  }
  Standings stores = parts_.stores.standings();
  if (!parts_.stores.is_settled() || !is_steady(stores)) {
    return {};
  }
  if (pass_.holders.empty()) {
    due_.reset();
    begin(stores);
  }
  limit_room(stores, parts_.repairs.moves());
  for (size_t left = kBlobsPerRebalancingStep;
       left > 0 && !pass_.holders.empty() && parts_.repairs.moves().size() < kMostWaitingMoves;) {
    left = minus_or_zero(left, TRY(go_on(stores)) + 1);
  }
  return {};
}

// Gives how many blobs it has looked at.
Result<size_t> Rebalancer::go_on(Standings& stores) {
  const std::vector<Id> slice =
      TRY(parts_.blobs.blobs_of(pass_.holders.back(), kBlobsPerLook, pass_.after));
  for (const Id& blob : slice) {
    pass_.after = blob;
    const auto record = TRY(parts_.blobs.find(blob));
    if (record && pass_.has_counted) {
      consider(blob, *record, stores);
    } else if (record) {
      count(blob, *record);
    }
  }
  if (slice.size() == kBlobsPerLook) {
    return slice.size();
  }
  pass_.after = {};
  pass_.has_counted = !pass_.has_counted;
  if (!pass_.has_counted) {
    pass_.holders.pop_back();
    return slice.size();
  }
  for (const auto& [id, excess] : excess_of(stores, std::exchange(pass_.counted_bytes, {}))) {
    double& sum = pass_.excess_bytes[id];
    sum = std::clamp(sum, -kMostCarriedBytes, kMostCarriedBytes) + excess;
  }
  return slice.size();
}

// Where it will be. Versions share blobs, so it may be on its way.
void Rebalancer::count(const Id& blob, const BlobRecord& record) {
  const auto move = parts_.repairs.moves().find(blob);
  for (size_t i = 0; i < std::min<size_t>(record.stores.size(), record.replicas); ++i) {
    const bool leaves =
        move != parts_.repairs.moves().end() && move->second.from == record.stores[i];
    pass_.counted_bytes[leaves ? move->second.to : record.stores[i]] +=
        static_cast<double>(record.stored_bytes);
  }
}

void Rebalancer::consider(const Id& blob, const BlobRecord& record, Standings& stores) {
  if (!is_settled(record, stores) || parts_.repairs.moves().contains(blob)) {
    return;
  }
  const auto excess = [this](const Id& store) { return pass_.excess_bytes[store]; };
  const auto bytes = static_cast<double>(record.stored_bytes);
  std::vector<Id> sources = record.stores;
  std::ranges::sort(sources, std::ranges::greater(), excess);
  for (const Id& from : sources) {
    std::vector<Id> others = record.stores;
    std::erase(others, from);
    std::optional<Id> to;
    for (const auto& [id, store] : stores) {
      pass_.was_hindered |= store.is_shunned && excess(id) < -bytes;
      if (store.takes(record.stored_bytes) && !store.is_shunned && !contains(record.stores, id) &&
          excess(id) < std::min(to ? excess(*to) : 0, excess(from) - bytes) &&
          closeness(stores, id, others) <= closeness(stores, from, others)) {
        to = id;
      }
    }
    if (!to || excess(from) < bytes / 4) {
      continue;
    }
    parts_.repairs.add_move(blob, {from, *to, record.stored_bytes});
    pass_.excess_bytes[from] -= bytes;
    pass_.excess_bytes[*to] += bytes;
    stores.at(*to).free_bytes -= record.stored_bytes;
    pass_.has_chosen = true;
    if (!std::exchange(is_under_way_, true)) {
      log::info("rebalancing, since a store holds less than its share");
    }
    return;
  }
}

}  // namespace stokefs
