#include "meta/server/copy_keeper.h"

#include <algorithm>
#include <set>

#include "core/buffer.h"

namespace stokefs {
namespace {

constexpr uint64_t kRoomPerReservedByte = 64;

}  // namespace

CopyKeeper::CopyKeeper(EventLoop& loop, const Database& database, BlobTable& blobs,
                       StoreTable& stores, VersionTable& versions,
                       const scratch::VolumeTable& volumes, const MetaOptions& options)
    : database_(database),
      blobs_(blobs),
      stores_(stores),
      versions_(versions),
      repairs_(blobs, stores, versions, options.repair_bytes_per_s),
      survey_(loop, blobs, stores, versions, volumes, repairs_),
      rebalancer_({blobs, stores, versions, volumes, repairs_},
                  options.rebalances ? std::optional(options.repair_after) : std::nullopt) {}

// Adds holders until there are enough sound ones, or gives false.
bool CopyKeeper::fill(BlobRecord& record, Standings& standings) {
  for (auto sound = sound_holders(record); sound.size() < record.replicas;) {
    const std::vector<Id> among = candidates(standings, record.stored_bytes, sound, record.stores);
    if (among.empty()) {
      return record.is_pending && !sound.empty() && stores_.is_settled() &&
             std::ranges::all_of(standings, [&](const auto& each) {
               return !stores_.is_in_service(each.first) || contains(sound, each.first);
             });
    }
    sound.push_back(rota_.choose(standings, among, record.stored_bytes));
    record.stores.push_back(sound.back());
  }
  return true;
}

// Without failover, an allocation is too cheap to be worth reserving for.
uint64_t CopyKeeper::reservable_bytes(const BlobRecord& model, const Allowance& allowance) const {
  if (!database_.has_log()) {
    return 0;
  }
  const uint64_t room =
      std::min(stores_.room_bytes(model.replicas).value_or(0), allowance.bytes / model.replicas);
  return room / kRoomPerReservedByte;
}

Result<wire::PlacementsData> CopyKeeper::allocate(const wire::AllocateRequestData& request,
                                                  const BlobRecord& model,
                                                  const Allowance& allowance) {
  const Deadline now = Clock::now();
  std::erase_if(reserved_until_, [now](const auto& each) { return each.second <= now; });
  const Writers writers(model.payer, model.replicas, allowance.granted_bytes);
  auto placements = place(request.blobs, model, allowance);
  if (placements) {
    placements->reservable_bytes = reservable_bytes(model, allowance);
    if (request.reserves) {
      reserved_until_[writers] = now + (2 * meta_rpc::kReservationTime);
    }
    return placements;
  }
  if (request.reserves) {
    return wire::PlacementsData();  // Nothing is to be evicted or waited for.
  }
  const Error& refusal = placements.error();
  const bool lacks_room = refusal.code == Errc::no_space || refusal.code == Errc::over_quota;
  if (lacks_room && reserved_until_.contains(writers)) {
    return Error(Errc::unavailable, refusal.message);  // Some may be given back.
  }
  return refusal;
}

Result<wire::PlacementsData> CopyKeeper::place(std::span<const wire::BlobWishData> wishes,
                                               const BlobRecord& model,
                                               const Allowance& allowance) {
  for (const wire::BlobWishData& wish : wishes) {
    for (const Id& store : wish.failed.empty() ? wish.failed : TRY(blobs_.stores_of(wish.id))) {
      if (contains(wish.failed, store)) {
        stores_.shun(store);
      }
    }
  }
  Standings standings = stores_.standings();
  BlobTable::Edit edit;
  wire::PlacementsData placements;
  std::set<Id> seen;
  uint64_t allowed_bytes = allowance.bytes;
  for (const wire::BlobWishData& wish : wishes) {
    const auto before = TRY(blobs_.find(wish.id));
    const Id planner = blobs_.planner_of(wish.id);
    if (!seen.insert(wish.id).second || (before && before->upload != model.upload) ||
        (!planner.empty() && planner != model.upload)) {
      return fail(Errc::invalid, "the id of blob {} is taken", wish.id.hex());
    }
    if (!before && planner.empty() && TRY(blobs_.was_freed(wish.id))) {
      return fail(Errc::conflict, "blob {} has been freed", wish.id.hex());
    }
    BlobRecord record = before.value_or(model);
    if (model.payer != meta_rpc::kKeyOwner &&
        wish.stored_bytes < round_up(uint64_t{wish.length}, kPageBytes) + kPageBytes) {
      return fail(Errc::invalid, "blob {} is to take less room than its header and data",
                  wish.id.hex());
    }
    if (!before) {
      record.stored_bytes = wish.stored_bytes;
      record.length = wish.length;
    }
    // A store that failed stays a holder, so that whatever it did write is cleared away later.
    for (const Id& store : sound_holders(record)) {
      if (contains(wish.failed, store)) {
        record.damaged.push_back(store);
      }
    }
    const bool is_filled = fill(record, standings);
    if (!before && !is_filled) {
      return stores_.no_room(record.is_pending ? 1 : record.replicas,
                             "the stores have run out of space");
    }
    const uint64_t cost =
        is_filled ? paid_bytes(record) - paid_bytes(before.value_or(BlobRecord())) : 0;
    if (cost > allowed_bytes) {
      return allowance.refusal;
    }
    allowed_bytes -= cost;
    if (!before) {
      blobs_.add(edit, wish.id, record);
    } else if (!is_filled) {
      record = *before;
    } else if (record.stores != before->stores || record.damaged != before->damaged) {
      blobs_.change(edit, wish.id, *before, record);
      survey_.request();
    }
    placements.blobs.push_back({.stores = sound_holders(record)});
  }
  // The service of volumes syncs many writes at once, before it answers.
  TRY(blobs_.commit(std::move(edit), model.is_pending ? Durability::lazy : Durability::synced));
  return placements;
}

void CopyKeeper::on_adoption(const BlobRecord& record) {
  records_changed_ |= record.stores.size() != record.replicas || !record.damaged.empty() ||
                      !std::ranges::all_of(record.stores, [this](const Id& store) {
                        return stores_.is_in_service(store);
                      });
}

Result<std::vector<wire::TaskData>> CopyKeeper::hear(
    const Id& store, std::span<const wire::CopyReportData> reports) {
  for (const wire::CopyReportData& report : reports) {
    const Id replaced = repairs_.settle(store, report);
    if (report.state != wire::CopyState::failed) {
      TRY(take(store, report, replaced));
    }
  }
  records_changed_ |= TRY(repairs_.assign());
  return repairs_.tasks_of(store);
}

// A lazy write will do: if it is lost, the store's next inventory or check reports the same again.
Result<void> CopyKeeper::take(const Id& store, const wire::CopyReportData& report,
                              const Id& replaced) {
  const auto before = TRY(blobs_.find(report.blob));
  if (!before) {
    TRY(collect({.store = store, .blobs = {report}}));
    return {};
  }
  BlobRecord after = *before;
  std::erase(after.damaged, store);
  if (report.state == wire::CopyState::dropped) {
    std::erase(after.stores, store);
  } else if (!contains(after.stores, store) && report.stored_bytes > 0) {
    after.stores.push_back(store);
  }
  if (std::erase(after.stores, replaced) > 0) {
    after.stores.push_back(replaced);  // As the newest, it is the one that repair drops.
  }
  if (report.state == wire::CopyState::damaged && contains(after.stores, store)) {
    after.damaged.push_back(store);
  }
  if (after.stores == before->stores && after.damaged.size() == before->damaged.size()) {
    return {};
  }
  BlobTable::Edit edit;
  blobs_.change(edit, report.blob, *before, after);
  TRY(blobs_.commit(std::move(edit), Durability::lazy));
  records_changed_ = true;
  if (report.state == wire::CopyState::damaged && stores_.is_settled()) {
    repairs_.consider(report.blob, after, stores_.standings());
  }
  return {};
}

Result<wire::InventoryReplyData> CopyKeeper::compare(const wire::InventoryData& inventory) const {
  std::map<Id, bool> expected = TRY(blobs_.held_by(inventory.store, inventory.folder));
  wire::InventoryReplyData reply;
  for (const Id& blob : inventory.blobs) {
    if (const auto held = expected.extract(blob); held && !held.mapped()) {
      continue;
    }
    (TRY(blobs_.find(blob)) ? reply.doubted : reply.unrecorded).push_back(blob);
  }
  for (const auto& [blob, is_damaged] : expected) {
    const auto record = is_damaged ? std::nullopt : TRY(blobs_.find(blob));
    if (record && !record->is_pending &&
        (!versions_.is_uploading(record->upload) || TRY(blobs_.has_receipt(blob)))) {
      reply.doubted.push_back(blob);
    }
  }
  return reply;
}

// Being unknown is no reason to delete a blob: this database may be an old one.
Result<wire::OrphansData> CopyKeeper::collect(const wire::OrphansData& orphans) {
  wire::OrphansData unknown{.store = orphans.store};
  BlobTable::Edit edit;
  std::set<Id> seen;
  for (const wire::CopyReportData& orphan : orphans.blobs) {
    if (orphan.stored_bytes == 0 || !seen.insert(orphan.blob).second ||
        TRY(blobs_.find(orphan.blob))) {
      continue;
    }
    if (TRY(versions_.has_ended(orphan.upload)) || TRY(blobs_.was_freed(orphan.blob))) {
      TRY(blobs_.doom(edit, orphans.store, orphan.blob, orphan.stored_bytes));
    } else {
      unknown.blobs.push_back(orphan);
    }
  }
  TRY(blobs_.commit(std::move(edit), Durability::lazy));
  return unknown;
}

Result<wire::RetirementData> CopyKeeper::retirement(const Id& store, Deadline since) {
  const Standings standings = stores_.standings();
  if (!standings.contains(store)) {
    return fail(Errc::not_found, "there is no such store");
  }
  const Standing& standing = standings.at(store);
  // Until its inventory is done, it may have copies that this database does not know of.
  const uint64_t least_bytes = standing.info.up && !standing.is_inventoried ? 1 : 0;
  wire::RetirementData state{
      .remaining_bytes = std::max(blobs_.account(store).allocated_bytes, least_bytes),
      .is_cancelled = standing.stays()};
  if (state.remaining_bytes > 0) {
    emptied_.erase(store);
  } else if (emptied_.try_emplace(store, Clock::now()).second) {
    survey_.request();
  }
  const Survey::Findings& findings = survey_.findings();
  if (state.remaining_bytes == 0 && findings.begun < emptied_.at(store)) {
    state.remaining_bytes = 1;
  }
  if (const auto obstacle = findings.obstacles.find(store);
      obstacle != findings.obstacles.end() && findings.begun >= since) {
    state.obstacle = obstacle->second;
  }
  return state;
}

std::vector<wire::HealthData> CopyKeeper::ailing() const {
  std::vector<wire::HealthData> ailing;
  for (const auto& [version, health] : survey_.findings().ailing) {
    ailing.push_back(health);
  }
  return ailing;
}

Result<void> CopyKeeper::check_whole(const Id& version) {
  const Survey::Findings& findings = survey_.findings();
  if (const auto since = stores_.inventoried_at(); !since || findings.begun <= *since) {
    survey_.request();
    return fail(Errc::unavailable, "it has yet to hear what its stores have");
  }
  const auto health = findings.ailing.find(version);
  if (health != findings.ailing.end() && health->second.lost_bytes > 0) {
    return fail(Errc::damaged, "a part of the version is lost");
  }
  return {};
}

Result<void> CopyKeeper::tick() {
  TRY(rebalancer_.step());
  if (TRY(repairs_.assign()) || std::exchange(records_changed_, false)) {
    survey_.request();
  }
  return blobs_.forget_long_freed();
}

}  // namespace stokefs
