// What each owner holds, and how much more it may take. It stores nothing of its own.
// docs/tenants.md gives the rules in words.
#pragma once

#include "meta/server/allowance.h"
#include "meta/server/grant_table.h"
#include "meta/server/store_table.h"

namespace stokefs {

class OwnerTable {
 public:
  struct Parts {
    const BlobTable& blobs;
    const StoreTable& stores;
    const VersionTable& versions;
    const scratch::VolumeTable& volumes;
    const GrantTable& grants;
  };

  explicit OwnerTable(const Parts& parts) : parts_(parts) {}

  // As it would be if the owner had freed so much.
  [[nodiscard]] Allowance allowance(const Rights& rights, uint8_t replicas,
                                    uint64_t freed_bytes = 0) const;

  // By the grant's own limit alone.
  [[nodiscard]] Allowance granted_room(const Rights& rights, uint64_t freed_bytes = 0) const;

  // Whether its small files may still go into the database, which all share.
  [[nodiscard]] bool may_inline(const Rights& rights) const;

  // Whether the owner has its share of versions and stages, or of volumes.
  [[nodiscard]] Result<void> check_may_stage(const Rights& rights) const;
  [[nodiscard]] Result<void> check_may_make_volume(const Rights& rights) const;

  // A grant's holder learns only of its own owner, and of names that it may read.
  [[nodiscard]] Result<wire::UsagesData> list(const Rights& asker) const;

 private:
  [[nodiscard]] Allowance room_beside_others(const Id& owner, uint8_t replicas,
                                             uint64_t freed_bytes) const;
  [[nodiscard]] uint64_t inline_bytes(const Rights& rights) const;
  [[nodiscard]] uint64_t ownerless_bytes() const;

  Parts parts_;
};

// The most that one who holds `own` may add. The largest holder must leave all of the reserve free,
// and any other a part of it in proportion to what it holds.
uint64_t room_above_reserve(uint64_t free, uint64_t reserve, uint64_t own, uint64_t largest);

}  // namespace stokefs
