#include "meta/server/store_table.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr Duration kShunTime = 30s;

auto whereabouts(const wire::StoreInfoData& info) {
  return std::tie(info.up, info.address, info.rdma_port, info.rdma_only, info.rdma_hosts,
                  info.speed_bytes_per_s);
}

uint64_t taken_bytes(const wire::StoreInfoData& info, const wire::AccountData& account) {
  return std::max(info.used_bytes,
                  account.allocated_bytes + account.doomed_bytes + info.unknown_bytes);
}

}  // namespace

Result<void> StoreTable::load() {
  for (auto& info : TRY(database_.read_all<wire::StoreInfoData>(Table::store))) {
    info.up = false;
    stores_[info.id].info = info;
  }
  return {};
}

Result<void> StoreTable::save(const wire::StoreInfoData& info) {
  return database_.put(key_of(Table::store, info.id), encode(info), Durability::synced);
}

// A store that has moved falls silent at its old address. One whose directory was copied does not,
// and the two would each get a part of the blobs.
Result<void> StoreTable::check_is_alone(const Store& known, const std::string& address) {
  const Deadline now = Clock::now();
  if (!known.info.up || now - known.last_heard > 3 * meta_rpc::kHeartbeatInterval) {
    rivals_.erase(known.info.id);
    return {};
  }
  Rival& rival = rivals_[known.info.id];
  if (rival.address != address) {
    rival = {address, now};
  }
  if (known.last_heard < rival.first_heard + meta_rpc::kHeartbeatInterval) {
    return fail(Errc::unavailable, "the same store was at {} a moment ago", known.info.address);
  }
  rivals_.erase(known.info.id);
  return fail(Errc::conflict,
              "a store with the same id is running at {}.\n"
              "Stop that one before copying its directory, or give this one an empty --dir.",
              known.info.address);
}

Result<bool> StoreTable::hear(const wire::HeartbeatData& heartbeat) {
  const auto known = stores_.find(heartbeat.store);
  if (known != stores_.end() && known->second.info.address != heartbeat.address) {
    TRY(check_is_alone(known->second, heartbeat.address));
  }
  const wire::StoreInfoData before =
      known == stores_.end() ? wire::StoreInfoData() : known->second.info;
  const wire::StoreInfoData info{.id = heartbeat.store,
                                 .address = heartbeat.address,
                                 .host = heartbeat.host,
                                 .transport = heartbeat.transport,
                                 .up = true,
                                 .used_bytes = heartbeat.used_bytes,
                                 .capacity_bytes = heartbeat.capacity_bytes,
                                 .speed_bytes_per_s = heartbeat.speed_bytes_per_s,
                                 .rdma_port = heartbeat.rdma_port,
                                 .rdma_only = heartbeat.rdma_only,
                                 .unknown_bytes = heartbeat.unknown_bytes,
                                 .read_bytes = heartbeat.read_bytes,
                                 .leaving = std::min(before.leaving, wire::Leaving::forced),
                                 .rdma_hosts = heartbeat.rdma_hosts};
  const bool arrived = whereabouts(before) != whereabouts(info);
  // The last leader's writes are all here, so what a store has told that one stands.
  wire::StoreInfoData as_stored = before;
  as_stored.up = true;
  const bool goes_on = database_.has_log() && known != stores_.end() && !known->second.was_heard &&
                       !heartbeat.inventoried.empty() &&
                       whereabouts(as_stored) == whereabouts(info);
  if (goes_on) {
    stores_[info.id].visit = heartbeat.inventoried;
  } else if (arrived) {
    TRY(save(info));
    log::info("the store at {} is up", info.address);
  }
  has_shrunk_ |= info.used_bytes < before.used_bytes;
  Store& store = stores_[info.id];
  const Id visit = arrived && !goes_on ? Id::random() : store.visit;
  if (heartbeat.inventoried == visit && !store.is_inventoried && !store.was_empty) {
    last_inventory_ = Clock::now();
  }
  const auto interval_ms = std::max<uint64_t>((Clock::now() - store.last_heard) / 1ms, 1);
  const uint64_t read_bytes = arrived ? 0 : minus_or_zero(info.read_bytes, before.read_bytes);
  store = {.info = info,
           .was_heard = true,
           .shunned_until = arrived ? Deadline() : store.shunned_until,
           .visit = visit,
           .is_inventoried = heartbeat.inventoried == visit,
           .was_empty = arrived ? blobs_.account(info.id).allocated_bytes == 0 : store.was_empty,
           .read_bytes_per_s = read_bytes / interval_ms * 1000};
  return arrived;
}

uint64_t StoreTable::spare_bytes_per_s() const {
  uint64_t spare = 0;
  for (const auto& [id, store] : stores_) {
    if (store.info.up) {
      spare += minus_or_zero(store.info.speed_bytes_per_s, store.read_bytes_per_s);
    }
  }
  return spare;
}

bool StoreTable::is_busy() const {
  uint64_t speed = 0;
  for (const auto& [id, store] : stores_) {
    speed += store.info.up ? store.info.speed_bytes_per_s : 0;
  }
  return spare_bytes_per_s() < speed / 4;
}

bool StoreTable::mark_silent_down() {
  bool changed = false;
  for (auto& [id, store] : stores_) {
    const Duration down_for = Clock::now() - store.last_heard - meta_rpc::kStoreDownAfter;
    if (down_for > 0s && std::exchange(store.info.up, false)) {
      log::warning("the store at {} is down", store.info.address);
      changed = true;
    }
    changed |= down_for > repair_after_ && std::exchange(store.is_expected, false);
    if (store.shunned_until != Deadline() && store.shunned_until < Clock::now()) {
      store.shunned_until = {};
      changed = true;
    }
  }
  return changed;
}

Result<bool> StoreTable::set_leaving(const Id& store, wire::Leaving leaving) {
  const auto known = stores_.find(store);
  if (known == stores_.end() || leaving > wire::Leaving::MAX) {
    return fail(Errc::not_found, "there is no such store");
  }
  wire::StoreInfoData info = known->second.info;
  if (leaving >= wire::Leaving::forced) {
    leaving = info.up ? wire::Leaving::forced : wire::Leaving::abandoned;
  }
  if (std::exchange(info.leaving, leaving) == leaving) {
    return false;
  }
  TRY(save(info));
  known->second.info = info;
  log::info("the store at {} is {}", info.address,
            leaving == wire::Leaving::no ? "back in service" : "retiring");
  return true;
}

void StoreTable::shun(const Id& store) {
  if (const auto known = stores_.find(store); known != stores_.end()) {
    known->second.shunned_until = Clock::now() + kShunTime;
  }
}

std::vector<wire::StoreInfoData> StoreTable::list() const {
  std::vector<wire::StoreInfoData> listed;
  for (const auto& [id, store] : stores_) {
    wire::StoreInfoData info = store.info;
    info.needed_bytes = blobs_.account(id).allocated_bytes;
    info.used_bytes = std::max(info.up ? info.used_bytes : 0, info.needed_bytes);
    if (info.up || info.used_bytes > 0 || info.leaving == wire::Leaving::no) {
      listed.push_back(std::move(info));
    }
  }
  std::ranges::sort(listed, {}, [](const auto& each) { return std::tie(each.address, each.id); });
  return listed;
}

Standings StoreTable::standings() const {
  Standings standings;
  for (const auto& [id, store] : stores_) {
    const uint64_t taken = taken_bytes(store.info, blobs_.account(id));
    standings[id] = {.info = store.info,
                     .free_bytes = minus_or_zero(store.info.capacity_bytes, taken),
                     .is_expected = store.is_expected,
                     .is_shunned = Clock::now() < store.shunned_until,
                     .is_inventoried = store.is_inventoried};
  }
  even_out_speeds(standings);
  return standings;
}

bool StoreTable::is_in_service(const Id& store) const {
  const auto found = stores_.find(store);
  return found != stores_.end() && found->second.info.up &&
         found->second.info.leaving == wire::Leaving::no;
}

std::optional<uint64_t> StoreTable::room_bytes(size_t replicas) const {
  std::vector<uint64_t> free_bytes;
  for (const auto& [id, store] : stores_) {
    if (is_in_service(id)) {
      free_bytes.push_back(
          minus_or_zero(store.info.capacity_bytes, taken_bytes(store.info, blobs_.account(id))));
    }
  }
  return room_for_copies(std::move(free_bytes), replicas);
}

bool StoreTable::has_heard_all() const {
  return std::ranges::all_of(stores_, [this](const auto& each) {
    return each.second.was_heard || blobs_.account(each.first).allocated_bytes == 0;
  });
}

std::optional<Deadline> StoreTable::inventoried_at() const {
  const bool is_awaited = std::ranges::any_of(stores_, [](const auto& each) {
    return each.second.info.up && !each.second.is_inventoried && !each.second.was_empty;
  });
  return is_settled() && !is_awaited ? std::optional(last_inventory_) : std::nullopt;
}

bool StoreTable::is_settled() const {
  return Clock::now() - started_ >= meta_rpc::kStoreDownAfter ||
         std::ranges::all_of(stores_, [](const auto& each) { return each.second.was_heard; });
}

bool StoreTable::is_deleting() const {
  return blobs_.has_dropped_holders() || std::ranges::any_of(stores_, [this](const auto& each) {
           return is_in_service(each.first) && blobs_.account(each.first).doomed_bytes > 0;
         });
}

Error StoreTable::no_room(size_t replicas, std::string problem) const {
  size_t up = 0;
  size_t down = 0;
  size_t expected = 0;
  for (const auto& [id, store] : stores_) {
    if (store.info.leaving == wire::Leaving::no) {
      ++(store.info.up ? up : down);
      expected += store.is_expected ? 1 : 0;
    }
  }
  if (up == 0) {
    return fail(Errc::unavailable,
                "no store is up{}.\nStart one (stokefs store), and see: stokefs status",
                down < stores_.size() ? " and in service" : "");
  }
  if (up < replicas) {
    return fail(expected >= replicas ? Errc::unavailable : Errc::no_space,
                "{0} replicas need {0} stores, and only {1} can take data.\n"
                "Start more stores (see stokefs status), or lower --replicas.",
                replicas, up);
  }
  if (down > 0) {
    problem += fmt::format(", with {} down", count_of(down, "store"));
  }
  return fail(is_deleting() || !is_settled() ? Errc::unavailable : Errc::no_space,
              "{}.\nRemove a dataset (stokefs ls, stokefs rm) or add a store.", problem);
}

bool StoreTable::will_have_room(uint64_t stored_bytes, size_t replicas,
                                const std::map<Id, uint64_t>& freed_bytes) const {
  uint64_t usable_bytes = 0;  // No store takes two copies.
  for (const auto& [id, store] : stores_) {
    if (is_in_service(id)) {
      const wire::AccountData account = blobs_.account(id);
      const auto freed = freed_bytes.find(id);
      const uint64_t going =
          account.doomed_bytes + (freed == freed_bytes.end() ? 0 : freed->second);
      const uint64_t staying = minus_or_zero(taken_bytes(store.info, account), going);
      usable_bytes += std::min(minus_or_zero(store.info.capacity_bytes, staying), stored_bytes);
    }
  }
  return usable_bytes / replicas >= stored_bytes;
}

Error StoreTable::too_little_room(uint64_t stored_bytes, size_t replicas) const {
  uint64_t free_bytes = 0;
  for (const auto& [id, store] : standings()) {
    free_bytes += store.takes(0) ? store.free_bytes : 0;
  }
  return no_room(replicas,
                 fmt::format("there is not enough space: it needs {}{} and the stores have {} free",
                             format_size(stored_bytes),
                             replicas > 1 ? fmt::format(" for each of {} copies,", replicas) : "",
                             format_size(free_bytes)));
}

}  // namespace stokefs
