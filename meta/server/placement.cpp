#include "meta/server/placement.h"

#include <algorithm>
#include <numeric>

namespace stokefs {
namespace {

// Equal disks measure this far apart, and uneven shares would only make them slower.
constexpr double kSameSpeedRatio = 1.4;

std::string_view address_host(const wire::StoreInfoData& store) {
  return std::string_view(store.address).substr(0, store.address.rfind(':'));
}

double weight_of(const Standing& store) {
  const double free_share = static_cast<double>(store.free_bytes) /
                            static_cast<double>(std::max<uint64_t>(store.info.capacity_bytes, 1));
  return store.speed * std::min(1.0, 2 * free_share);
}

}  // namespace

void even_out_speeds(Standings& stores) {
  std::multimap<uint64_t, Standing*> by_speed;
  for (auto& [id, store] : stores) {
    if (store.info.speed_bytes_per_s > 0) {
      by_speed.emplace(store.info.speed_bytes_per_s, &store);
    }
  }
  std::vector<double> speeds;
  for (const auto& [measured, store] : by_speed) {
    const auto speed = static_cast<double>(measured);
    const bool is_same = !speeds.empty() && speed < speeds.back() * kSameSpeedRatio;
    store->speed = is_same ? speeds.back() : speed;
    speeds.push_back(store->speed);
  }
  for (auto& [id, store] : stores) {
    if (store.info.speed_bytes_per_s == 0) {
      store.speed = speeds.empty() ? 1 : speeds[speeds.size() / 2];
    }
  }
}

int closeness(const Standings& stores, const Id& store, std::span<const Id> others) {
  const wire::StoreInfoData& info = stores.at(store).info;
  int closest = 0;
  for (const Id& id : others) {
    if (const auto other = stores.find(id);
        other != stores.end() && other->second.info.host == info.host) {
      closest = std::max(closest, address_host(other->second.info) == address_host(info) ? 2 : 1);
    }
  }
  return closest;
}

std::vector<Id> candidates(const Standings& stores, uint64_t bytes, std::span<const Id> holders,
                           std::span<const Id> excluded) {
  std::vector<Id> best;
  std::pair<bool, int> least;
  for (const auto& [id, store] : stores) {
    if (!store.takes(bytes) || contains(excluded, id)) {
      continue;
    }
    const std::pair drawback(store.is_shunned, closeness(stores, id, holders));
    if (best.empty() || drawback < least) {
      best.clear();
      least = drawback;
    }
    if (drawback == least) {
      best.push_back(id);
    }
  }
  return best;
}

std::optional<uint64_t> room_for_copies(std::vector<uint64_t> free_bytes, size_t replicas) {
  uint64_t rest = std::accumulate(free_bytes.begin(), free_bytes.end(), uint64_t{0});
  std::ranges::sort(free_bytes);
  std::optional<uint64_t> room;
  // No store takes two copies, so the others must hold all the copies that the emptiest cannot.
  for (size_t copies = std::min(replicas, free_bytes.size()); copies > 0; --copies) {
    room = std::min(room.value_or(UINT64_MAX), rest / copies);
    rest -= free_bytes.back();
    free_bytes.pop_back();
  }
  return room;
}

Id Rota::choose(Standings& stores, std::span<const Id> among, uint64_t bytes) {
  STOKEFS_CHECK(!among.empty());
  double total = 0;
  for (const Id& id : among) {
    total += weight_of(stores.at(id));
  }
  Id chosen = among.front();
  for (const Id& id : among) {
    turns_[id] += weight_of(stores.at(id)) / total;
    chosen = turns_[id] > turns_[chosen] ? id : chosen;
  }
  turns_[chosen] -= 1;
  stores.at(chosen).free_bytes -= bytes;
  return chosen;
}

}  // namespace stokefs
