// The volumes: making and removing them, storing transactions, and freeing what no file needs.
// Memory changes only after the database has. Transactions are written lazily.
#pragma once

#include "meta/database/blob_table.h"
#include "meta/volume/drain_coordinator.h"
#include "meta/volume/mapping_table.h"

namespace stokefs::scratch {

constexpr size_t kMaxVolumes = 2000;

struct LiveVolume {
  // A file with no name.
  struct Orphan {
    Deadline stays_until;
    bool is_held = false;  // Lingering or open, when it was last looked at.
  };

  VolumeData record;
  bool was_loaded = false;  // It was made before this service began to serve.
  std::map<uint64_t, Orphan> orphans;
  std::map<uint64_t, UnclosedData> unclosed;  // As stored.

  // A blob that dies is kept while an earlier view shows it. None of those died before this stamp.
  std::optional<uint64_t> kept_since;
  bool may_have_compactions = false;
  uint64_t last_compacted_file = 0;
  Deadline next_compaction;
  DrainCoordinator coordinator;
  MappingTable mappings;

  [[nodiscard]] uint64_t oldest_view() const {
    return std::min(coordinator.oldest_stamp(), mappings.oldest_stamp());
  }
  [[nodiscard]] bool may_free_blobs() const { return kept_since && *kept_since <= oldest_view(); }

  // Whether its use will soon fall with nobody's help.
  [[nodiscard]] bool has_fleeting_orphans() const;
};

// A drainer works at the target with its own user's rights, which may exceed those of whoever chose
// it. So an owner trusts only the cluster's key, and what it has named itself.
bool may_trust_target(const VolumeData& volume, const Id& owner);

class VolumeTable {
 public:
  VolumeTable(Database& database, BlobTable& blobs) : database_(database), blobs_(blobs) {}

  // Moves each clock forward. The database must be synced before any stamp is given out.
  Result<void> load();

  [[nodiscard]] const std::map<Id, LiveVolume>& all() const { return volumes_; }
  [[nodiscard]] const LiveVolume* named(std::string_view name) const;

  // Errc::stale if it has been removed.
  Result<LiveVolume*> find(const Id& volume);

  // One that exists must agree with the request, but takes its quota and whether it drains
  // deletions.
  Result<VolumeData> create(CreateRequestData request, uint8_t default_replicas);
  Result<void> remove(const Id& id);
  [[nodiscard]] bool is_purging() const { return !removed_.empty(); }

  [[nodiscard]] Transaction txn(const LiveVolume& volume) const;

  // Gives the records of the blobs that the volume has adopted. `more` is written along.
  Result<std::vector<BlobRecord>> apply(Transaction& txn, Batch more = {});

  // Does a slice of the freeing that is due, and says whether there is more.
  using IsHeld = std::function<bool(const Id& volume, uint64_t inode)>;
  Result<bool> tidy(const IsHeld& is_held);

 private:
  Result<void> load_volume(VolumeData record);
  Result<VolumeData> amend(const LiveVolume& volume, const VolumeData& wanted, bool removes_quota);
  Result<bool> reclaim(LiveVolume& volume, const IsHeld& is_held);
  Result<bool> free_kept_blobs(LiveVolume& volume);
  Result<void> purge(const Id& volume);

  Database& database_;
  BlobTable& blobs_;
  std::map<Id, LiveVolume> volumes_;
  std::vector<Id> removed_;  // Whose records remain.
  std::string purged_up_to_;
};

}  // namespace stokefs::scratch
