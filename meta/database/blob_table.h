// Which stores hold each blob, which versions and uploads refer to it, and what each store has to
// delete. Only the accounts of stores and payers are held in memory.
#pragma once

#include <map>
#include <span>

#include "meta/database/database.h"
#include "meta/database/records_generated.h"

namespace stokefs {

using BlobRecord = wire::BlobRecordData;

// The stores whose copies are not known to be damaged.
std::vector<Id> sound_holders(const BlobRecord& record);

// What it costs its payer. A copy whose write has failed may take room all the same.
uint64_t paid_bytes(const BlobRecord& record);

class BlobTable {
 public:
  // Changes that commit() applies together, each to another blob. One at a time may be open.
  struct Edit {
    Batch batch;
    std::map<Id, wire::AccountData> accounts;
  };

  enum class Fate : uint8_t { deleted, left_on_stores };

  explicit BlobTable(Database& database) : database_(database) {}

  // Also brings a database of an older format up to date.
  Result<void> load();

  [[nodiscard]] Result<std::optional<BlobRecord>> find(const Id& blob) const;

  // Whether it has been whole on its stores.
  [[nodiscard]] Result<bool> has_receipt(const Id& blob) const {
    return TRY(database_.get(key_of(Table::receipt, blob))).has_value();
  }

  // A late copy of such a blob may be deleted. Readers may still ask for it, so its id must not be
  // used again. That is remembered for a day at least.
  [[nodiscard]] Result<bool> was_freed(const Id& blob) const;
  Result<void> forget_long_freed();

  // Sound copies first. Empty for an unknown blob.
  [[nodiscard]] Result<std::vector<Id>> stores_of(const Id& blob) const;

  // Up to `limit` of a version's blobs that follow `after`, which is empty at first.
  [[nodiscard]] Result<std::vector<Id>> blobs_of(const Id& version, size_t limit = SIZE_MAX,
                                                 const Id& after = {}) const;

  // The blobs that a store should have in one folder, and whether each is known to be damaged.
  [[nodiscard]] Result<std::map<Id, bool>> held_by(const Id& store, uint8_t folder) const;

  // A new blob is recorded before it is written, so that it cannot be forgotten.
  void add(Edit& edit, const Id& blob, const BlobRecord& record) const;
  void change(Edit& edit, const Id& blob, const BlobRecord& before, const BlobRecord& after) const;

  // Has a version or upload refer to a blob, if it does not yet.
  Result<void> share(Edit& edit, const Id& holder, const Id& blob, BlobRecord record) const;

  // The reference of the upload that made it becomes the holder's.
  void hand_over(Edit& edit, const Id& blob, const BlobRecord& record, const Id& holder) const;

  // Ends references, each of a holder to a blob. A blob goes with its last one.
  Result<void> unshare(Edit& edit, std::vector<std::pair<Id, Id>> references, Fate fate) const;
  Result<void> unshare(Edit& edit, const Id& holder, std::span<const Id> blobs, Fate fate) const;

  // Ends and commits those of the references that the holder has.
  Result<void> give_up(const Id& holder, std::span<const Id> blobs, Durability durability);

  [[nodiscard]] Result<bool> refers(const Id& holder, const Id& blob) const;

  Result<void> doom(Edit& edit, const Id& store, const Id& blob, uint64_t stored_bytes) const;
  Result<void> commit(Edit edit, Durability durability);
  Result<void> sync() { return database_.sync(); }

  // Some of the blobs that the store has to delete, and its report that it has.
  [[nodiscard]] Result<std::vector<Id>> doomed(const Id& store) const;
  Result<void> forget(const Id& store, std::span<const Id> deleted);

  [[nodiscard]] wire::AccountData account(const Id& store_or_payer) const;
  [[nodiscard]] const std::map<Id, wire::AccountData>& accounts() const { return accounts_; }

  // The on-demand version that has planned a blob, if any. Such a blob may be freed and come back.
  std::function<Id(const Id& blob)> planner_of = [](const Id&) { return Id(); };

  // Whether versions that are gone still refer to blobs, whose space may so be about to come free.
  [[nodiscard]] bool has_dropped_holders() const { return has_dropped_holders_; }
  void set_has_dropped_holders(bool has_any) { has_dropped_holders_ = has_any; }

 private:
  wire::AccountData& account_in(Edit& edit, const Id& store) const;
  void release(Edit& edit, const Id& blob, const BlobRecord& record) const;
  Result<void> migrate_from_format_1();

  Database& database_;
  std::map<Id, wire::AccountData> accounts_;
  std::string forgotten_up_to_;
  bool has_dropped_holders_ = false;
};

}  // namespace stokefs
