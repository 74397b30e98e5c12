// How much a volume's clients may write.
#include "core/text.h"
#include "meta/server/volume_service.h"

namespace stokefs::scratch {
namespace {

// The pool counts as full below this, since blobs have headers and come in whole pages.
constexpr uint64_t kLeastRoomBytes = 64 * kKiB;

}  // namespace

// Nobody knows who set the quota of a volume from before owners, so that counts as the key's.
Result<uint64_t> Service::ceiling_of(const std::string& name) const {
  if (const auto stored = TRY(parts_.database.get(key_of(Table::ceiling, name)))) {
    return parse_number<uint64_t>(*stored).value_or(0);
  }
  const LiveVolume* volume = parts_.volumes.named(name);
  return volume != nullptr && volume->record.owner.empty() ? volume->record.quota_bytes : 0;
}

Result<void> Service::set_ceiling(const std::string& name, uint64_t bytes, bool is_removed) {
  Batch batch;
  if (is_removed && bytes == 0) {
    batch.erase(key_of(Table::ceiling, name));
  } else {
    batch.put(key_of(Table::ceiling, name), std::to_string(bytes));
  }
  return parts_.database.write(batch, Durability::lazy);
}

// Gives the ceiling that is to hold from then on.
Result<uint64_t> Service::limit_quota(CreateRequestData& request, const Rights& rights) const {
  VolumeData& wanted = *request.volume;
  const uint64_t ceiling = TRY(ceiling_of(wanted.name));
  if (wanted.quota_bytes == 0 && !request.removes_quota) {
    if (parts_.volumes.named(wanted.name) == nullptr) {
      wanted.quota_bytes = ceiling;
    }
    return ceiling;
  }
  if (rights.are_unlimited()) {
    return wanted.quota_bytes;
  }
  if (ceiling > 0 && (wanted.quota_bytes == 0 || wanted.quota_bytes > ceiling)) {
    return fail(Errc::denied,
                "the cluster's owner has limited it to {}, and a grant cannot raise that.\n"
                "Ask the owner to run: stokefs scratch create {} --quota SIZE",
                format_size(ceiling), wanted.name);
  }
  return ceiling;
}

// For one copy, and with what eviction would add.
Service::Room Service::pool_room(const VolumeData& volume, const Rights& rights, bool is_stale) {
  const auto [known, is_new] = pool_room_.try_emplace({rights.record.id, volume.replicas});
  if (is_new || is_stale) {
    const Allowance allowance = parts_.owners.allowance(rights, volume.replicas);
    const uint64_t evictable =
        parts_.loads.evictable_bytes(allowance.is_grant_limit ? rights.owner : Id());
    const uint64_t room = std::min(parts_.stores.room_bytes(volume.replicas).value_or(kMaxSize),
                                   allowance.bytes / volume.replicas);
    known->second = {
        minus_or_zero(std::min(room + (evictable / volume.replicas), kMaxSize), kLeastRoomBytes),
        parts_.owners.may_inline(rights)};
  }
  return known->second;
}

}  // namespace stokefs::scratch
