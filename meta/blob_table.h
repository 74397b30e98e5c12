// Which store holds each blob, which version refers to it, and what each store has to delete.
// Holds nothing in memory.
#pragma once

#include <map>
#include <span>

#include "meta/database.h"
#include "meta/records_generated.h"

namespace stokefs {

class BlobTable {
 public:
  struct NewBlob {
    Id id;
    Id store;
    uint64_t stored_bytes = 0;
  };

  explicit BlobTable(Database& database) : database_(database) {}

  // Durably records the blobs before any is written, so that none can be forgotten.
  Result<void> add(const Id& version, const Id& owner, std::span<const NewBlob> blobs);

  // Empty for an unknown blob.
  [[nodiscard]] Result<std::vector<Id>> stores_of(const Id& blob) const;

  // Adds to the batch the orders to delete the versions' blobs. Once for each batch.
  Result<void> doom(std::span<const Id> versions, Batch& batch) const;

  // Some of the blobs that the store has to delete, and its report that it has.
  [[nodiscard]] Result<std::vector<Id>> doomed(const Id& store) const;
  Result<void> forget(const Id& store, std::span<const Id> deleted);

  [[nodiscard]] Result<wire::AccountData> account(const Id& store) const;

 private:
  // Accounts as they will be once a batch is written.
  using Accounts = std::map<Id, wire::AccountData>;

  Result<wire::AccountData*> edit(Accounts& accounts, const Id& store) const;
  static void save(const Accounts& accounts, Batch& batch);

  Database& database_;
};

}  // namespace stokefs
