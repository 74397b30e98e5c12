#include "meta/server/owner_table.h"

#include <algorithm>

#include "core/share.h"
#include "core/text.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs {
namespace {

constexpr uint64_t kCapacityPerReservedByte = 10;
constexpr uint64_t kMaxInlineBytesPerGrant = 4 * kGiB;

Error has_its_share(std::string_view things, std::string_view command) {
  return fail(Errc::no_space,
              "the grant's owner has as many {} as the cluster has left for all others.\n"
              "Remove some with: stokefs {}",
              things, command);
}

}  // namespace

uint64_t room_above_reserve(uint64_t free, uint64_t reserve, uint64_t own, uint64_t largest) {
  const double kept_per_byte =
      static_cast<double>(reserve) / static_cast<double>(std::max<uint64_t>(largest, 1));
  const double as_smaller =
      (static_cast<double>(free) - (kept_per_byte * static_cast<double>(own))) /
      (1 + kept_per_byte);
  return std::max(minus_or_zero(free, reserve), static_cast<uint64_t>(std::max(as_smaller, 0.0)));
}

uint64_t OwnerTable::ownerless_bytes() const {
  uint64_t stored = 0;
  uint64_t paid = 0;
  for (const auto& [id, account] : parts_.blobs.accounts()) {
    (account.is_of_payer ? paid : stored) += account.allocated_bytes;
  }
  return minus_or_zero(stored, paid);
}

// It counts only the room that so many copies can use, since one small store may decide that.
Allowance OwnerTable::room_beside_others(const Id& owner, uint8_t replicas,
                                         uint64_t freed_bytes) const {
  std::vector<uint64_t> capacities;
  std::vector<uint64_t> rooms;
  for (const auto& [id, store] : parts_.stores.standings()) {
    if (parts_.stores.is_in_service(id)) {
      capacities.push_back(store.info.capacity_bytes);
      rooms.push_back(std::min(store.free_bytes + parts_.blobs.account(id).doomed_bytes,
                               store.info.capacity_bytes));
    }
  }
  if (capacities.empty() || !parts_.stores.is_settled()) {
    return {};  // Placement says what is wrong, if anything is.
  }
  const uint64_t capacity = room_for_copies(capacities, replicas).value_or(0) * replicas;
  const uint64_t free = (room_for_copies(rooms, replicas).value_or(0) * replicas) + freed_bytes;
  const uint64_t own = minus_or_zero(parts_.blobs.account(owner).allocated_bytes, freed_bytes);
  uint64_t largest = std::max(own, ownerless_bytes());
  for (const auto& [id, account] : parts_.blobs.accounts()) {
    if (account.is_of_payer && id != owner) {
      largest = std::max(largest, account.allocated_bytes);
    }
  }
  return {.bytes = room_above_reserve(free, capacity / kCapacityPerReservedByte, own, largest),
          .refusal = fail(Errc::no_space,
                          "the stores have {} free, and some of that is "
                          "kept for other users, since the grant's owner holds {}.\n"
                          "Remove some of that (see stokefs du), or ask for another store.",
                          format_size(free), format_size(own))};
}

// Nobody knows who wrote each small file.
uint64_t OwnerTable::inline_bytes(const Rights& rights) const {
  uint64_t bytes = 0;
  for (const auto& [id, volume] : parts_.volumes.all()) {
    if (volume.record.owner == rights.owner || rights.may_write(volume.record.name)) {
      bytes += volume.record.inline_bytes;
    }
  }
  return bytes;
}

bool OwnerTable::may_inline(const Rights& rights) const {
  return rights.are_unlimited() || inline_bytes(rights) < kMaxInlineBytesPerGrant;
}

Allowance OwnerTable::granted_room(const Rights& rights, uint64_t freed_bytes) const {
  const uint64_t limit = rights.record.space_bytes;
  if (limit == 0) {
    return {};
  }
  const uint64_t held =
      minus_or_zero(parts_.blobs.account(rights.owner).allocated_bytes, freed_bytes) +
      inline_bytes(rights);
  return {
      .bytes = minus_or_zero(limit, held),
      .refusal = fail(Errc::no_space,
                      "the grant may hold {} with all copies, and "
                      "holds {}.\n"
                      "Remove some of that (see stokefs du), or ask the cluster's owner for more.",
                      format_size(limit), format_size(held)),
      .is_grant_limit = true};
}

Allowance OwnerTable::allowance(const Rights& rights, uint8_t replicas,
                                uint64_t freed_bytes) const {
  if (rights.are_unlimited()) {
    return {};
  }
  Allowance least = std::ranges::min(
      {granted_room(rights, freed_bytes), room_beside_others(rights.owner, replicas, freed_bytes)},
      {}, &Allowance::bytes);
  least.granted_bytes = rights.record.space_bytes;
  if (parts_.blobs.has_dropped_holders()) {
    least.refusal.code = Errc::unavailable;
  }
  return least;
}

Result<void> OwnerTable::check_may_stage(const Rights& rights) const {
  if (rights.are_unlimited()) {
    return {};
  }
  const auto& published = parts_.versions.published();
  if (!has_share_left(std::ranges::count(published, rights.owner, &wire::VersionInfoData::owner),
                      published.size(), meta_rpc::kMaxVersions)) {
    return has_its_share("versions", "rm");
  }
  const auto& uploads = parts_.versions.leases().all();
  const auto own = std::ranges::count_if(
      uploads, [&](const auto& each) { return each.second.upload.owner == rights.owner; });
  return has_share_left(own, uploads.size(), kMaxUploads)
             ? Result<void>()
             : has_its_share("unfinished stages", "rm");
}

Result<void> OwnerTable::check_may_make_volume(const Rights& rights) const {
  const auto& volumes = parts_.volumes.all();
  const auto own = std::ranges::count_if(
      volumes, [&](const auto& each) { return each.second.record.owner == rights.owner; });
  return rights.are_unlimited() || has_share_left(own, volumes.size(), scratch::kMaxVolumes)
             ? Result<void>()
             : has_its_share("volumes", "scratch rm");
}

Result<wire::UsagesData> OwnerTable::list(const Rights& asker) const {
  std::map<Id, wire::UsageData> owners;
  for (const auto& [id, account] : parts_.blobs.accounts()) {
    if (account.is_of_payer) {
      owners[id].used_bytes = account.allocated_bytes;
    }
  }
  for (const auto& [id, rights] : parts_.grants.all()) {
    wire::UsageData& usage = owners[rights.owner];
    usage.label = rights.record.label;
    usage.grants.push_back(id);
    usage.space_bytes = rights.record.space_bytes;
  }
  const auto note = [&](std::vector<std::string>& names, std::string_view name, std::string shown) {
    if (asker.may_read(name)) {
      names.push_back(std::move(shown));
    }
  };
  for (const wire::VersionInfoData& version : parts_.versions.published()) {
    note(owners[version.owner].versions, version.name, label_of(version));
  }
  for (const auto& [id, open] : parts_.versions.leases().all()) {
    note(owners[open.upload.owner].stages, open.upload.name, open.upload.name);
  }
  for (const auto& [id, volume] : parts_.volumes.all()) {
    wire::UsageData& usage = owners[volume.record.owner];
    usage.used_bytes += volume.record.inline_bytes;
    note(usage.volumes, volume.record.name, volume.record.name);
  }
  // Copies that repair has yet to drop have no payer either.
  if (owners.contains(Id())) {
    owners[Id()].used_bytes += ownerless_bytes();
  }
  wire::UsagesData listed;
  for (auto& [owner, usage] : owners) {
    if (asker.are_unlimited() || owner == asker.owner) {
      usage.owner = owner;
      if (const wire::GrantData last = TRY(parts_.grants.last_of(owner)); !last.label.empty()) {
        usage.label = last.label;
        usage.space_bytes = last.space_bytes;
      }
      usage.space_bytes =
          asker.record.space_bytes > 0 ? asker.record.space_bytes : usage.space_bytes;
      std::ranges::sort(usage.volumes);
      listed.owners.push_back(std::move(usage));
    }
  }
  return listed;
}

}  // namespace stokefs
