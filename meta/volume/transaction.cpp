#include "meta/volume/transaction.h"

#include <sys/stat.h>

#include <list>

namespace stokefs::scratch {

uint64_t number_in(std::string_view key) {
  return key.size() < sizeof(uint64_t) ? 0 : __builtin_bswap64(load<uint64_t>(bytes_of(key)));
}

void Transaction::append(std::string& key, uint64_t number) {
  const uint64_t big_endian = __builtin_bswap64(number);
  key.append(text_of(memory_of(big_endian)));
}

Result<std::optional<std::string>> Transaction::get(const std::string& key) const {
  const auto changed = changes_.find(key);
  return changed != changes_.end() ? changed->second : database_->get(key);
}

// The stored records that come next. A seek costs as much as reading dozens of them.
struct Transaction::ReadAhead {
  size_t count = 1;
  std::list<Record> records;
  bool has_last = false;
};

Result<std::optional<Transaction::Record>> Transaction::next(const std::string& prefix,
                                                             std::string_view after) const {
  ReadAhead ahead;
  return next(prefix, after, ahead);
}

Result<std::optional<Transaction::Record>> Transaction::next(const std::string& prefix,
                                                             std::string_view after,
                                                             ReadAhead& ahead) const {
  const auto take = [&](std::string_view key, const std::string& value) -> Result<void> {
    ahead.records.push_back({std::string(key.substr(prefix.size())), value});
    return {};
  };
  for (std::string from = prefix + std::string(after);;) {
    while (!ahead.records.empty() &&
           ahead.records.front().rest <= std::string_view(from).substr(prefix.size())) {
      ahead.records.pop_front();
    }
    if (ahead.records.empty() && !ahead.has_last) {
      TRY(database_->scan(prefix, take, ahead.count, from));
      ahead.has_last = ahead.records.size() < ahead.count;
    }
    const auto stored = ahead.records.empty() ? std::nullopt : std::optional(ahead.records.front());
    const auto changed = changes_.upper_bound(from);
    if (changed == changes_.end() || !changed->first.starts_with(prefix) ||
        (stored && stored->rest < std::string_view(changed->first).substr(prefix.size()))) {
      return stored;
    }
    if (const auto& value = changed->second) {
      return {Record{changed->first.substr(prefix.size()), *value}};
    }
    from = changed->first;
  }
}

Result<bool> Transaction::each(const std::string& prefix,
                               const std::function<Result<void>(Record&)>& visit, size_t limit,
                               std::string after) const {
  constexpr size_t kRecordsPerSeek = 64;
  ReadAhead ahead{.count = std::min(limit, kRecordsPerSeek)};
  for (; limit > 0; --limit) {
    auto record = TRY(next(prefix, after, ahead));
    if (!record) {
      return true;
    }
    after = record->rest;
    TRY(visit(*record));
  }
  return false;
}

Result<InodeData> Transaction::inode(uint64_t number) const {
  auto found = TRY(find<InodeData>(key(Part::inode, number)));
  if (!found) {
    return fail(Errc::stale, "the file has been removed");
  }
  return std::move(*found);
}

void Transaction::save(InodeData& inode) {
  note(inode);
  inode.changed = stamp;
  put(key(Part::inode, inode.number), encode(inode));
  note(inode);
}

void Transaction::note(const InodeData& inode) {
  if (S_ISDIR(inode.mode)) {
    directories[inode.number] = inode;
    changed_before.try_emplace(inode.number, inode.changed);
  }
}

Result<void> Transaction::erase_xattrs(const InodeData& inode) {
  if (inode.xattr_bytes > 0) {
    const std::string prefix = key(Part::xattr, inode.number);
    TRY(each(prefix, [&](const Record& record) -> Result<void> {
      erase(prefix + record.rest);
      return {};
    }));
  }
  return {};
}

void Transaction::move_into(Batch& batch) {
  for (auto& [key, value] : std::exchange(changes_, {})) {
    value ? batch.put(key, std::move(*value)) : batch.erase(key);
  }
  volume.clock = stamp;
  batch.put(key_of(Table::volume, volume.id), encode(volume));
}

}  // namespace stokefs::scratch
