#include "meta/blob_table.h"

#include <set>

namespace stokefs {
namespace {

constexpr size_t kDeletionsPerOrder = 256;

}  // namespace

Result<wire::AccountData> BlobTable::account(const Id& store) const {
  return TRY(database_.find<wire::AccountData>(key_of(Table::account, store)))
      .value_or(wire::AccountData());
}

Result<wire::AccountData*> BlobTable::edit(Accounts& accounts, const Id& store) const {
  if (!accounts.contains(store)) {
    accounts[store] = TRY(account(store));
  }
  return &accounts[store];
}

void BlobTable::save(const Accounts& accounts, Batch& batch) {
  for (const auto& [store, account] : accounts) {
    batch.put(key_of(Table::account, store), encode(account));
  }
}

Result<void> BlobTable::add(const Id& version, const Id& owner, std::span<const NewBlob> blobs) {
  Batch batch;
  Accounts accounts;
  for (const NewBlob& blob : blobs) {
    batch.put(key_of(Table::blob, blob.id),
              encode(wire::BlobRecordData{
                  .owner = owner, .stored_bytes = blob.stored_bytes, .stores = {blob.store}}));
    batch.put(key_of(Table::reference, version, blob.id), "");
    TRY(edit(accounts, blob.store))->allocated_bytes += blob.stored_bytes;
  }
  save(accounts, batch);
  return database_.write(batch, Durability::synced);
}

Result<std::vector<Id>> BlobTable::stores_of(const Id& blob) const {
  return TRY(database_.find<wire::BlobRecordData>(key_of(Table::blob, blob)))
      .value_or(wire::BlobRecordData())
      .stores;
}

Result<void> BlobTable::doom(std::span<const Id> versions, Batch& batch) const {
  Accounts accounts;
  const auto doom_one = [&](std::string_view reference, const std::string&) -> Result<void> {
    const Id blob = last_id_of(reference);
    const auto record = TRY(database_.find<wire::BlobRecordData>(key_of(Table::blob, blob)))
                            .value_or(wire::BlobRecordData());
    batch.erase(std::string(reference));
    batch.erase(key_of(Table::blob, blob));
    for (const Id& store : record.stores) {
      batch.put(key_of(Table::doomed, store, blob),
                encode(wire::DoomedRecordData{.stored_bytes = record.stored_bytes}));
      wire::AccountData& account = *TRY(edit(accounts, store));
      account.allocated_bytes = minus_or_zero(account.allocated_bytes, record.stored_bytes);
      account.doomed_bytes += record.stored_bytes;
    }
    return {};
  };
  for (const Id& version : versions) {
    TRY(database_.scan(key_of(Table::reference, version), doom_one));
  }
  save(accounts, batch);
  return {};
}

Result<std::vector<Id>> BlobTable::doomed(const Id& store) const {
  std::vector<Id> blobs;
  const auto collect = [&](std::string_view key, const std::string&) -> Result<void> {
    blobs.push_back(last_id_of(key));
    return {};
  };
  if (TRY(account(store)).doomed_bytes > 0) {
    TRY(database_.scan(key_of(Table::doomed, store), collect, kDeletionsPerOrder));
  }
  return blobs;
}

Result<void> BlobTable::forget(const Id& store, std::span<const Id> deleted) {
  if (deleted.empty()) {
    return {};
  }
  Batch batch;
  Accounts accounts;
  wire::AccountData& account = *TRY(edit(accounts, store));
  for (const Id& blob : std::set(deleted.begin(), deleted.end())) {
    const std::string key = key_of(Table::doomed, store, blob);
    if (const auto order = TRY(database_.find<wire::DoomedRecordData>(key))) {
      account.doomed_bytes = minus_or_zero(account.doomed_bytes, order->stored_bytes);
      batch.erase(key);
    }
  }
  save(accounts, batch);
  return database_.write(batch, Durability::lazy);
}

}  // namespace stokefs
