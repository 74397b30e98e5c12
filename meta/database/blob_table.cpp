#include "meta/database/blob_table.h"

#include <algorithm>
#include <chrono>
#include <set>

#include "core/log.h"

namespace stokefs {
namespace {

constexpr size_t kDeletionsPerOrder = 256;
constexpr size_t kBlobsPerMigrationStep = 16384;
constexpr size_t kFreedIdsPerStep = 1024;
constexpr std::string_view kDamaged = "damaged";

std::string folder_key(const Id& store, uint8_t folder) {
  return key_of(Table::held, store) + static_cast<char>(folder);
}

uint32_t today() {
  return static_cast<uint32_t>(std::chrono::system_clock::now().time_since_epoch() /
                               std::chrono::days(1));
}

std::string freed_key(uint32_t day) {
  return key_of(Table::freed, text_of(memory_of(__builtin_bswap32(day))));
}

std::string freed_key(uint32_t day, const Id& blob) {
  return freed_key(day).append(text_of(memory_of(blob)));
}

// The ids that end the keys with a prefix.
Result<std::vector<Id>> last_ids(const Database& database, const std::string& prefix, size_t limit,
                                 const std::string& after = {}) {
  std::vector<Id> ids;
  const auto collect = [&](std::string_view key, const std::string&) -> Result<void> {
    ids.push_back(last_id_of(key));
    return {};
  };
  TRY(database.scan(prefix, collect, limit, after));
  return ids;
}

std::string held_key(const Id& store, const Id& blob) {
  return folder_key(store, blob.first_byte()).append(text_of(memory_of(blob)));
}

}  // namespace

std::vector<Id> sound_holders(const BlobRecord& record) {
  std::vector<Id> sound = record.stores;
  std::erase_if(sound, [&](const Id& store) { return contains(record.damaged, store); });
  return sound;
}

uint64_t paid_bytes(const BlobRecord& record) {
  return record.stored_bytes * (record.replicas + record.damaged.size());
}

Result<void> BlobTable::load() {
  TRY(database_.scan(key_of(Table::account),
                     [this](std::string_view key, const std::string& value) -> Result<void> {
                       accounts_[last_id_of(key)] = TRY(decode<wire::AccountData>(value));
                       return {};
                     }));
  const uint32_t format = TRY(database_.format());
  if (format == kDatabaseFormat) {
    return {};
  }
  log::info("bringing the metadata from format {} to format {}", format, kDatabaseFormat);
  if (format == 1) {
    TRY(migrate_from_format_1());
  }
  // Later formats need only the number. It keeps away releases that would delete a shared blob,
  // retire a store that has a volume's, or drain past a target's record.
  return database_.put(key_of(Table::format), std::to_string(kDatabaseFormat), Durability::synced);
}

// It only adds what format 1 ignores, so it is safe to interrupt.
Result<void> BlobTable::migrate_from_format_1() {
  for (std::string after, before = "none"; after != before;) {
    before = after;
    Batch batch;
    const auto migrate = [&](std::string_view key, const std::string&) -> Result<void> {
      after = key;
      const Id blob = last_id_of(key);
      if (auto record = TRY(find(blob))) {
        record->upload = last_id_of(key.substr(0, key.size() - sizeof(Id)));
        batch.put(key_of(Table::blob, blob), encode(*record));
        for (const Id& store : record->stores) {
          batch.put(held_key(store, blob), "");
        }
      }
      return {};
    };
    TRY(database_.scan(key_of(Table::reference), migrate, kBlobsPerMigrationStep, before));
    TRY(database_.write(batch, Durability::lazy));
  }
  return {};
}

Result<std::optional<BlobRecord>> BlobTable::find(const Id& blob) const {
  return database_.find<BlobRecord>(key_of(Table::blob, blob));
}

Result<bool> BlobTable::was_freed(const Id& blob) const {
  const uint32_t day = today();
  return TRY(database_.get(freed_key(day, blob))).has_value() ||
         TRY(database_.get(freed_key(day - 1, blob))).has_value();
}

Result<void> BlobTable::forget_long_freed() {
  const std::string kept = freed_key(today() - 1);
  if (forgotten_up_to_ >= kept) {
    return {};
  }
  Batch batch;
  std::string last = kept;
  const auto forget = [&](std::string_view key, const std::string&) -> Result<void> {
    last = std::min<std::string_view>(key, kept);
    if (key < kept) {
      batch.erase(last);
    }
    return {};
  };
  TRY(database_.scan(key_of(Table::freed), forget, kFreedIdsPerStep, forgotten_up_to_));
  TRY(database_.write(batch, Durability::lazy));
  forgotten_up_to_ = last;
  return {};
}

Result<std::vector<Id>> BlobTable::stores_of(const Id& blob) const {
  const BlobRecord record = TRY(find(blob)).value_or(BlobRecord());
  std::vector<Id> stores = sound_holders(record);
  stores.insert(stores.end(), record.damaged.begin(), record.damaged.end());
  return stores;
}

Result<std::vector<Id>> BlobTable::blobs_of(const Id& version, size_t limit,
                                            const Id& after) const {
  return last_ids(database_, key_of(Table::reference, version), limit,
                  after.empty() ? "" : key_of(Table::reference, version, after));
}

Result<std::map<Id, bool>> BlobTable::held_by(const Id& store, uint8_t folder) const {
  std::map<Id, bool> held;
  TRY(database_.scan(folder_key(store, folder),
                     [&](std::string_view key, const std::string& value) -> Result<void> {
                       held[last_id_of(key)] = value == kDamaged;
                       return {};
                     }));
  return held;
}

wire::AccountData BlobTable::account(const Id& store_or_payer) const {
  const auto found = accounts_.find(store_or_payer);
  return found == accounts_.end() ? wire::AccountData() : found->second;
}

wire::AccountData& BlobTable::account_in(Edit& edit, const Id& store) const {
  return edit.accounts.try_emplace(store, account(store)).first->second;
}

void BlobTable::release(Edit& edit, const Id& blob, const BlobRecord& record) const {
  for (const Id& store : record.stores) {
    edit.batch.erase(held_key(store, blob));
    uint64_t& allocated = account_in(edit, store).allocated_bytes;
    allocated = minus_or_zero(allocated, record.stored_bytes);
  }
  if (!record.payer.empty()) {
    uint64_t& paid = account_in(edit, record.payer).allocated_bytes;
    paid = minus_or_zero(paid, paid_bytes(record));
  }
}

void BlobTable::add(Edit& edit, const Id& blob, const BlobRecord& record) const {
  edit.batch.put(key_of(Table::reference, record.upload, blob), "");
  change(edit, blob, {}, record);
}

void BlobTable::change(Edit& edit, const Id& blob, const BlobRecord& before,
                       const BlobRecord& after) const {
  release(edit, blob, before);
  edit.batch.put(key_of(Table::blob, blob), encode(after));
  for (const Id& store : after.stores) {
    edit.batch.put(held_key(store, blob),
                   std::string(contains(after.damaged, store) ? kDamaged : ""));
    account_in(edit, store).allocated_bytes += after.stored_bytes;
  }
  if (!after.payer.empty()) {
    wire::AccountData& paid = account_in(edit, after.payer);
    paid.allocated_bytes += paid_bytes(after);
    paid.is_of_payer = true;
  }
}

Result<bool> BlobTable::refers(const Id& holder, const Id& blob) const {
  return TRY(database_.get(key_of(Table::reference, holder, blob))).has_value();
}

Result<void> BlobTable::share(Edit& edit, const Id& holder, const Id& blob,
                              BlobRecord record) const {
  if (!TRY(refers(holder, blob))) {
    ++record.shares;
    edit.batch.put(key_of(Table::reference, holder, blob), "");
    edit.batch.put(key_of(Table::blob, blob), encode(record));
  }
  return {};
}

void BlobTable::hand_over(Edit& edit, const Id& blob, const BlobRecord& record,
                          const Id& holder) const {
  edit.batch.erase(key_of(Table::reference, record.upload, blob));
  edit.batch.put(key_of(Table::reference, holder, blob), "");
  edit.batch.put(key_of(Table::blob, blob), encode(record));
}

Result<void> BlobTable::unshare(Edit& edit, std::vector<std::pair<Id, Id>> references,
                                Fate fate) const {
  std::ranges::sort(references, {},
                    [](const auto& each) { return std::tie(each.second, each.first); });
  references.erase(std::ranges::unique(references).begin(), references.end());
  for (auto next = references.begin(); next != references.end();) {
    const Id blob = next->second;
    uint32_t ended = 0;
    for (; next != references.end() && next->second == blob; ++next, ++ended) {
      edit.batch.erase(key_of(Table::reference, next->first, blob));
    }
    BlobRecord record = TRY(find(blob)).value_or(BlobRecord());
    if (ended <= record.shares) {
      record.shares -= ended;
      edit.batch.put(key_of(Table::blob, blob), encode(record));
      continue;
    }
    edit.batch.erase(key_of(Table::blob, blob));
    edit.batch.erase(key_of(Table::receipt, blob));
    release(edit, blob, record);
    if (fate == Fate::left_on_stores) {
      edit.batch.erase(key_of(Table::ended, record.upload));  // Or it would be collected.
      continue;
    }
    edit.batch.put(freed_key(today(), blob), "");
    for (const Id& store : record.stores) {
      TRY(doom(edit, store, blob, record.stored_bytes));
    }
  }
  return {};
}

Result<void> BlobTable::unshare(Edit& edit, const Id& holder, std::span<const Id> blobs,
                                Fate fate) const {
  std::vector<std::pair<Id, Id>> references;
  for (const Id& blob : blobs) {
    references.emplace_back(holder, blob);
  }
  return unshare(edit, std::move(references), fate);
}

Result<void> BlobTable::give_up(const Id& holder, std::span<const Id> blobs,
                                Durability durability) {
  std::vector<Id> held;
  for (const Id& blob : blobs) {
    if (TRY(refers(holder, blob))) {
      held.push_back(blob);
    }
  }
  Edit edit;
  TRY(unshare(edit, holder, held, Fate::deleted));
  return commit(std::move(edit), durability);
}

Result<void> BlobTable::doom(Edit& edit, const Id& store, const Id& blob,
                             uint64_t stored_bytes) const {
  std::string key = key_of(Table::doomed, store, blob);
  if (!TRY(database_.get(key))) {
    edit.batch.put(std::move(key), encode(wire::DoomedRecordData{.stored_bytes = stored_bytes}));
    account_in(edit, store).doomed_bytes += stored_bytes;
  }
  return {};
}

Result<void> BlobTable::commit(Edit edit, Durability durability) {
  const auto is_closed = [](const wire::AccountData& account) {
    return account.is_of_payer && account.allocated_bytes == 0;
  };
  for (const auto& [id, account] : edit.accounts) {
    if (is_closed(account)) {
      edit.batch.erase(key_of(Table::account, id));
    } else {
      edit.batch.put(key_of(Table::account, id), encode(account));
    }
  }
  TRY(database_.write(edit.batch, durability));
  for (const auto& [id, account] : edit.accounts) {
    if (is_closed(account)) {
      accounts_.erase(id);
    } else {
      accounts_[id] = account;
    }
  }
  return {};
}

Result<std::vector<Id>> BlobTable::doomed(const Id& store) const {
  if (account(store).doomed_bytes == 0) {
    return std::vector<Id>();
  }
  return last_ids(database_, key_of(Table::doomed, store), kDeletionsPerOrder);
}

Result<void> BlobTable::forget(const Id& store, std::span<const Id> deleted) {
  Edit edit;
  for (const Id& blob : std::set(deleted.begin(), deleted.end())) {
    const std::string key = key_of(Table::doomed, store, blob);
    if (const auto order = TRY(database_.find<wire::DoomedRecordData>(key))) {
      uint64_t& doomed_bytes = account_in(edit, store).doomed_bytes;
      doomed_bytes = minus_or_zero(doomed_bytes, order->stored_bytes);
      edit.batch.erase(key);
    }
  }
  return commit(std::move(edit), Durability::lazy);
}

}  // namespace stokefs
