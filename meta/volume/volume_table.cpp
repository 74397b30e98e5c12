#include "meta/volume/volume_table.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "meta/protocol/dataset_name.h"
#include "meta/volume/directory_tree.h"

namespace stokefs::scratch {
namespace {

constexpr size_t kMaxTargetBytes = 4095;
constexpr size_t kOrphansPerSlice = 64;
constexpr size_t kRecordsPerSlice = 2048;

// Each change to a volume writes its record.
constexpr size_t kMaxAgreedOwners = 64;

// By then every mount that had closed the file has said so.
constexpr Duration kTimeToHearOfClose = 2 * kRenewalInterval;

// Far more changes than ever await one sync. A power cut may lose stamps that clients have seen, as
// the numbers of their new files, and the time of day may be wrong after it.
constexpr uint64_t kMostLostStamps = 1 << 20;

// A clock that starts from this repeats no stamp that a backup is too old for.
uint64_t unix_microseconds() {
  return std::chrono::system_clock::now().time_since_epoch() / 1us;
}

// The cluster's key may too, but not in the command that merely agrees to the target.
bool may_choose_deletes(const VolumeData& volume, const Id& owner) {
  return volume.owner.empty() || volume.owner == owner ||
         (owner == meta_rpc::kKeyOwner && may_trust_target(volume, owner));
}

Result<void> check_agrees(const VolumeData& volume, const VolumeData& wanted) {
  std::string difference;
  if (wanted.replicas != 0 && wanted.replicas != volume.replicas) {
    difference = "has " + count_of(volume.replicas, "replica");
  } else if (!wanted.target.empty() && wanted.target != volume.target) {
    difference = volume.target.empty() ? "does not drain" : "drains to " + quote(volume.target);
  } else if (!wanted.endpoint.empty() && wanted.endpoint != volume.endpoint) {
    difference = "has another endpoint";
  } else if (!wanted.target.empty() && wanted.drains_deletes != volume.drains_deletes &&
             !may_choose_deletes(volume, wanted.owner)) {
    return fail(Errc::conflict,
                "another user has made it, and chosen that deletions {} its target.\n"
                "To use it, {} --drain-deletes.",
                volume.drains_deletes ? "reach" : "do not reach",
                volume.drains_deletes ? "add" : "leave out");
  } else {
    return {};
  }
  return fail(Errc::conflict,
              "it exists, and {}.\nChoose another name, or remove it with: stokefs scratch rm {}",
              difference, volume.name);
}

}  // namespace

bool may_trust_target(const VolumeData& volume, const Id& owner) {
  return volume.target.empty() || volume.owner.empty() || volume.owner == meta_rpc::kKeyOwner ||
         volume.owner == owner ||
         std::ranges::any_of(volume.agreed, [&](const Id& each) { return each == owner; });
}

bool LiveVolume::has_fleeting_orphans() const {
  return std::ranges::any_of(orphans, [now = Clock::now()](const auto& each) {
    return !each.second.is_held || now < each.second.stays_until + kTimeToHearOfClose;
  });
}

Result<void> VolumeTable::load() {
  for (VolumeData& record : TRY(database_.read_all<VolumeData>(Table::volume))) {
    TRY(load_volume(std::move(record)));
  }
  return {};
}

Result<void> VolumeTable::load_volume(VolumeData record) {
  if (record.is_removed) {
    removed_.push_back(record.id);
    return {};
  }
  LiveVolume& volume = volumes_[record.id];
  record.clock = std::max(record.clock + kMostLostStamps, unix_microseconds());
  TRY(database_.put(key_of(Table::volume, record.id), encode(record), Durability::lazy));
  volume.record = std::move(record);
  volume.was_loaded = true;
  volume.kept_since = 0;
  volume.may_have_compactions = true;
  const Transaction view = txn(volume);
  TRY(view.each(view.key(Part::orphan), [&](const Transaction::Record& orphan) -> Result<void> {
    volume.orphans[number_in(orphan.rest)] = {Clock::now()};
    return {};
  }));
  TRY(view.each(view.key(Part::unclosed), [&](const Transaction::Record& file) -> Result<void> {
    volume.unclosed[number_in(file.rest)] = TRY(decode<UnclosedData>(file.value));
    return {};
  }));
  return {};
}

Transaction VolumeTable::txn(const LiveVolume& volume) const {
  Transaction made(database_, volume.record);
  made.seen = std::max(made.seen, volume.coordinator.newest_stamp());
  return made;
}

const LiveVolume* VolumeTable::named(std::string_view name) const {
  const auto found = std::ranges::find_if(
      volumes_, [&](const auto& each) { return each.second.record.name == name; });
  return found == volumes_.end() ? nullptr : &found->second;
}

Result<LiveVolume*> VolumeTable::find(const Id& volume) {
  const auto found = volumes_.find(volume);
  if (found == volumes_.end()) {
    return fail(Errc::stale, "the volume has been removed");
  }
  return &found->second;
}

Result<VolumeData> VolumeTable::amend(const LiveVolume& volume, const VolumeData& wanted,
                                      bool removes_quota) {
  TRY(check_agrees(volume.record, wanted));
  Transaction change = txn(volume);
  if (wanted.quota_bytes != 0 || removes_quota) {
    change.volume.quota_bytes = wanted.quota_bytes;
  }
  if (!wanted.target.empty()) {
    if (!volume.record.drains_deletes && volume.record.changes > 0) {
      change.volume.deletes_since = volume.record.clock;
    }
    change.volume.drains_deletes = wanted.drains_deletes;
    if (wanted.endpoint == volume.record.endpoint &&
        !may_trust_target(volume.record, wanted.owner)) {
      auto& agreed = change.volume.agreed;
      agreed.push_back(wanted.owner);
      if (agreed.size() > kMaxAgreedOwners) {
        agreed.erase(agreed.begin());
      }
    }
  }
  if (wanted.is_restoring && volume.record.is_restoring) {
    change.volume.restored_path = wanted.restored_path;
  }
  TRY(apply(change));
  return volume.record;
}

Result<VolumeData> VolumeTable::create(CreateRequestData request, uint8_t default_replicas) {
  const VolumeData wanted = request.volume ? std::move(*request.volume) : VolumeData();
  TRY(check_dataset_name(wanted.name, "volume"));
  if (wanted.replicas > meta_rpc::kMaxReplicas ||
      std::max({wanted.target.size(), wanted.endpoint.size(), wanted.restored_path.size()}) >
          kMaxTargetBytes) {
    return fail(Errc::invalid, "it has too many replicas, or too long a target");
  }
  if (const LiveVolume* known = named(wanted.name)) {
    return amend(*known, wanted, request.removes_quota);
  }
  if (volumes_.size() >= kMaxVolumes) {
    return fail(Errc::no_space,
                "a cluster can have at most {} volumes.\nRemove some with: stokefs scratch rm",
                kMaxVolumes);
  }
  Transaction first(database_,
                    {.id = Id::random(),
                     .name = wanted.name,
                     .replicas = wanted.replicas == 0 ? default_replicas : wanted.replicas,
                     .quota_bytes = wanted.quota_bytes,
                     .target = wanted.target,
                     .endpoint = wanted.endpoint,
                     .drains_deletes = wanted.drains_deletes,
                     .is_restoring = wanted.is_restoring,
                     .created_unix_s = std::time(nullptr),
                     .clock = unix_microseconds(),
                     .record = wanted.record,
                     .round = wanted.round,
                     .restored_path = wanted.restored_path,
                     .overwrites = wanted.overwrites,
                     .owner = wanted.owner});
  DirectoryTree(first).make_root(request.uid, request.gid);
  if (wanted.overwrites) {
    TRY(Changes(first).note_folder(kRoot, false));
  }
  TRY(apply(first));
  log::info("made the volume {}", wanted.name);
  return first.volume;
}

Result<void> VolumeTable::remove(const Id& id) {
  VolumeData record = TRY(find(id))->record;
  record.is_removed = true;
  TRY(database_.put(key_of(Table::volume, id), encode(record), Durability::lazy));
  volumes_.erase(id);
  removed_.insert(removed_.begin(), id);
  log::info("removed the volume {}", record.name);
  return {};
}

Result<std::vector<BlobRecord>> VolumeTable::apply(Transaction& txn, Batch more) {
  const Id id = txn.volume.id;
  const bool keeps_blobs = volumes_.contains(id) && volumes_.at(id).oldest_view() != UINT64_MAX;
  BlobTable::Edit edit{.batch = std::move(more)};
  std::vector<std::pair<Id, Id>> ended;
  std::vector<BlobRecord> adopted;
  for (const Id& blob : txn.adopted_blobs) {
    if (std::erase(txn.dead_blobs, blob) > 0) {
      ended.emplace_back(txn.session, blob);
      continue;
    }
    BlobRecord& record = adopted.emplace_back(TRY(blobs_.find(blob)).value_or(BlobRecord()));
    record.is_pending = false;
    blobs_.hand_over(edit, blob, record, id);
  }
  for (const Id& blob : txn.dead_blobs) {
    if (keeps_blobs) {
      txn.put(txn.key(Part::kept_blob, txn.stamp, blob), "");
    } else {
      ended.emplace_back(id, blob);
    }
  }
  for (const Id& blob : txn.freed_blobs) {
    ended.emplace_back(id, blob);
  }
  TRY(blobs_.unshare(edit, std::move(ended), BlobTable::Fate::deleted));
  txn.move_into(edit.batch);
  TRY(blobs_.commit(std::move(edit), Durability::lazy));

  LiveVolume& volume = volumes_[id];
  volume.record = txn.volume;
  if (keeps_blobs && !txn.dead_blobs.empty() && !volume.kept_since) {
    volume.kept_since = txn.stamp;
  }
  for (const auto& [inode, file] : txn.unclosed) {
    if (file) {
      volume.unclosed[inode] = *file;
    } else {
      volume.unclosed.erase(inode);
    }
  }
  for (const uint64_t inode : txn.named_orphans) {
    volume.orphans.erase(inode);
  }
  volume.may_have_compactions |= txn.adds_compaction;
  for (const auto& [inode, lingering] : txn.orphans) {
    volume.orphans[inode] = {Clock::now() + lingering};
  }
  return adopted;
}

Result<bool> VolumeTable::tidy(const IsHeld& is_held) {
  bool has_more = !removed_.empty();
  if (has_more) {
    TRY(purge(removed_.back()));
  }
  for (auto& [id, volume] : volumes_) {
    has_more |= TRY(reclaim(volume, is_held));
    has_more |= TRY(free_kept_blobs(volume));
  }
  return has_more;
}

Result<bool> VolumeTable::reclaim(LiveVolume& volume, const IsHeld& is_held) {
  const Deadline now = Clock::now();
  size_t left = kOrphansPerSlice;
  for (auto orphan = volume.orphans.begin(); orphan != volume.orphans.end() && left > 0;) {
    auto& [inode, state] = *orphan;
    state.is_held = now < state.stays_until || is_held(volume.record.id, inode);
    if (state.is_held) {
      ++orphan;
      continue;
    }
    Transaction change = txn(volume);
    const bool is_gone = TRY(DirectoryTree(change).reclaim(inode));
    TRY(apply(change));
    left = is_gone ? minus_or_zero(left, 1 + (change.dead_blobs.size() / kOrphansPerSlice)) : 0;
    orphan = is_gone ? volume.orphans.erase(orphan) : orphan;
  }
  return left == 0;
}

Result<bool> VolumeTable::free_kept_blobs(LiveVolume& volume) {
  if (!volume.may_free_blobs()) {
    return false;
  }
  Transaction change = txn(volume);
  const std::string prefix = change.key(Part::kept_blob);
  auto kept = TRY(change.next(prefix, Transaction::rest_of(volume.kept_since.value_or(0))));
  // Format 4 had no stamp in these keys.
  const auto died = [](const std::string& rest) {
    return rest.size() > sizeof(Id) ? number_in(rest) : 0;
  };
  while (kept && died(kept->rest) <= volume.oldest_view() &&
         change.freed_blobs.size() < kRecordsPerSlice) {
    change.erase(prefix + kept->rest);
    change.freed_blobs.push_back(last_id_of(kept->rest));
    kept = TRY(change.next(prefix, kept->rest));
  }
  if (!change.is_empty()) {
    TRY(apply(change));
  }
  volume.kept_since = kept ? std::optional(died(kept->rest)) : std::nullopt;
  return volume.may_free_blobs();
}

Result<void> VolumeTable::purge(const Id& volume) {
  BlobTable::Edit edit;
  std::string last;
  const auto erase = [&](std::string_view key, const std::string&) -> Result<void> {
    edit.batch.erase(last = key);
    return {};
  };
  TRY(database_.scan(key_of(Table::scratch, volume), erase, kRecordsPerSlice, purged_up_to_));
  const std::vector<Id> blobs = TRY(blobs_.blobs_of(volume, kRecordsPerSlice));
  const bool is_done = last.empty() && blobs.empty();
  if (is_done) {
    edit.batch.erase(key_of(Table::volume, volume));
  }
  TRY(blobs_.unshare(edit, volume, blobs, BlobTable::Fate::deleted));
  TRY(blobs_.commit(std::move(edit), Durability::lazy));
  purged_up_to_ = is_done ? "" : std::max(last, purged_up_to_);
  removed_.resize(removed_.size() - (is_done ? 1 : 0));
  return {};
}

}  // namespace stokefs::scratch
