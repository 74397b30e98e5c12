#include "meta/store_table.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"

namespace stokefs {

Result<void> StoreTable::load() {
  return database_.scan(key_of(Table::store),
                        [this](std::string_view, const std::string& value) -> Result<void> {
                          auto info = TRY(decode<wire::StoreInfoData>(value));
                          info.up = false;
                          stores_[info.id].info = info;
                          return {};
                        });
}

Result<bool> StoreTable::hear(const wire::HeartbeatData& heartbeat) {
  const wire::StoreInfoData info{.id = heartbeat.store,
                                 .address = heartbeat.address,
                                 .host = heartbeat.host,
                                 .transport = heartbeat.transport,
                                 .up = true,
                                 .used_bytes = heartbeat.used_bytes,
                                 .capacity_bytes = heartbeat.capacity_bytes};
  const auto known = stores_.find(info.id);
  const wire::StoreInfoData before =
      known == stores_.end() ? wire::StoreInfoData() : known->second.info;
  const bool arrived = !before.up || before.address != info.address;
  if (arrived) {
    Batch batch;
    batch.put(key_of(Table::store, info.id), encode(info));
    TRY(database_.write(batch, Durability::synced));
    log::info("the store at {} is up", info.address);
  }
  Store& store = stores_[info.id];
  store.info = info;
  store.last_heard = Clock::now();
  return arrived || info.used_bytes < before.used_bytes;
}

bool StoreTable::mark_silent_down() {
  bool changed = false;
  for (auto& [id, store] : stores_) {
    if (store.info.up && Clock::now() - store.last_heard > meta_rpc::kStoreDownAfter) {
      log::warning("the store at {} is down", store.info.address);
      store.info.up = false;
      changed = true;
    }
  }
  return changed;
}

Result<std::vector<wire::StoreInfoData>> StoreTable::list() const {
  std::vector<wire::StoreInfoData> listed;
  for (const auto& [id, store] : stores_) {
    wire::StoreInfoData& info = listed.emplace_back(store.info);
    info.used_bytes =
        std::max(info.up ? info.used_bytes : 0, TRY(blobs_.account(id)).allocated_bytes);
  }
  std::ranges::sort(listed, {}, [](const auto& each) { return std::tie(each.address, each.id); });
  return listed;
}

Result<StoreTable::Room> StoreTable::room() const {
  Room room;
  for (const auto& [id, store] : stores_) {
    if (!store.info.up) {
      // Just after a restart, a store may simply not have been heard from yet.
      room.may_grow |= Clock::now() - started_ < meta_rpc::kStoreDownAfter;
      continue;
    }
    const wire::AccountData account = TRY(blobs_.account(id));
    const uint64_t taken =
        std::max(store.info.used_bytes, account.allocated_bytes + account.doomed_bytes);
    room.total_bytes += room.free_bytes[id] = minus_or_zero(store.info.capacity_bytes, taken);
    room.may_grow |= account.doomed_bytes > 0;
  }
  if (room.free_bytes.empty()) {
    return fail(Errc::unavailable,
                "no store is up.\nStart one (stokefs store), and see: stokefs status");
  }
  return room;
}

Error StoreTable::no_room(const Room& room, std::string problem) const {
  if (const size_t down = stores_.size() - room.free_bytes.size(); down > 0) {
    problem += fmt::format(", with {} down", count_of(down, "store"));
  }
  return fail(room.may_grow ? Errc::unavailable : Errc::no_space,
              "{}.\nRemove a dataset (stokefs ls, stokefs rm) or add a store.", problem);
}

Result<void> StoreTable::check_room(uint64_t stored_bytes) const {
  const Room now = TRY(room());
  if (stored_bytes > now.total_bytes) {
    return no_room(now, fmt::format("there is not enough space: it needs {} and the stores have {} "
                                    "free",
                                    format_size(stored_bytes), format_size(now.total_bytes)));
  }
  return {};
}

Result<std::vector<BlobTable::NewBlob>> StoreTable::place(
    std::span<const wire::BlobWishData> wishes) {
  Room left = TRY(room());
  std::vector<BlobTable::NewBlob> placed;
  for (const wire::BlobWishData& wish : wishes) {
    std::vector<std::pair<Store*, double>> candidates;
    double all_free = 0;
    for (const auto& [id, free_bytes] : left.free_bytes) {
      if (free_bytes > 0 && free_bytes >= wish.stored_bytes) {
        all_free += candidates.emplace_back(&stores_.at(id), free_bytes).second;
      }
    }
    if (candidates.empty()) {
      return no_room(left, "the stores have run out of space");
    }
    Store* chosen = candidates.front().first;
    for (const auto& [store, free_bytes] : candidates) {
      store->turn += free_bytes / all_free;
      chosen = store->turn > chosen->turn ? store : chosen;
    }
    chosen->turn -= 1;
    left.free_bytes[chosen->info.id] -= wish.stored_bytes;
    placed.push_back({.id = wish.id, .store = chosen->info.id, .stored_bytes = wish.stored_bytes});
  }
  return placed;
}

}  // namespace stokefs
