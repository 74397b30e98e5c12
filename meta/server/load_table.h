// The on-demand versions that are not complete, and which of their planned blobs the pool has.
// Memory changes only after the database has. Belongs to one event loop.
#pragma once

#include "meta/protocol/planned_blob.h"
#include "meta/server/copy_keeper.h"
#include "meta/server/loader_set.h"
#include "meta/server/receipt_table.h"
#include "meta/server/retention.h"

namespace stokefs {

// For a writer that has run out of room, and may need any amount.
constexpr uint64_t kEvictedAtOnceBytes = 256 * kMiB;

class LoadTable {
 public:
  struct Parts {
    Database& database;
    BlobTable& blobs;
    const StoreTable& stores;
    VersionTable& versions;
    CopyKeeper& copies;
    ReceiptTable& receipts;
    Retention& retention;
    Action on_completion;
  };

  explicit LoadTable(Parts parts);

  Result<void> load();
  Result<void> tick();

  // For a stage.
  Result<void> put_recipes(const wire::PutRecipesData& request);
  Result<void> on_publication(const Id& version);

  [[nodiscard]] bool has(const Id& version) const { return loads_.contains(version); }
  [[nodiscard]] wire::LoadsData list() const;

  // Adds the blob's placement, and with `names_loader` the loader that has it, if it has to.
  Result<void> place(const Id& blob, bool names_loader, wire::PlacementsData& placements) const;

  // For loaders.
  Result<wire::LoaderOrdersData> hear(const wire::LoaderReportData& report,
                                      const Allowance& allowance);
  Result<wire::PlannedReplyData> witness(const wire::PlannedRequestData& request);
  Result<wire::PlacementsData> allocate(const wire::AllocateRequestData& request, const Id& payer,
                                        const Allowance& allowance);
  Result<void> commit(const wire::PlannedRequestData& request);

  // What can be fetched again makes room for anything else, unless its version is pinned. Both are
  // for all copies, and take only one owner's if that is given. The second frees about so much, or
  // a slice of it, and says whether there was any to try.
  [[nodiscard]] uint64_t evictable_bytes(const Id& only_of = {}) const;
  Result<bool> evict(uint64_t stored_bytes, const Id& only_of = {});

 private:
  struct Load {
    wire::BackingData backing;
    std::vector<bool> is_in;
    uint32_t loaded_blobs = 0;
    uint64_t loaded_bytes = 0;
    std::map<uint32_t, Deadline> pending;  // When each was last allocated.
    uint32_t checked_blobs = 0;
    uint32_t next_victim = 0;
    uint32_t vain_tries = 0;              // Of eviction, since the last that freed anything.
    uint64_t allowed_bytes = UINT64_MAX;  // To its last loader, with all copies.
    Deadline paused_until;                // Since its owner has needed the room.
    LoaderSet loaders;
  };

  Result<Load*> find(const Id& version, uint32_t number);
  Result<void> adopt(const wire::BackingData& backing);
  [[nodiscard]] Result<bool> is_readable(const Load& load, uint32_t number) const;
  [[nodiscard]] bool has_room(const Load& load) const;
  [[nodiscard]] bool may_evict(const Load& load, const Id& only_of) const;
  Result<bool> evict_but(const std::set<Id>& spared, uint64_t stored_bytes, const Id& only_of);
  Result<void> evict_from(Load& load, uint64_t stored_bytes);
  Result<void> free(Load& load, std::span<const uint32_t> numbers);
  Result<void> check_some(Load& load);
  [[nodiscard]] bool is_within_reach(const BlobRecord& record) const;
  Result<void> complete(Id version);
  Result<void> clear_some();

  Parts parts_;
  std::map<Id, Load> loads_;
  std::vector<Id> completed_;  // Whose records have yet to be deleted.
  Deadline paused_until_;
  size_t holders_ = 0;  // Versions and uploads, at the last tick.
};

}  // namespace stokefs
