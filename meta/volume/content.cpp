#include "meta/volume/content.h"

#include <algorithm>

namespace stokefs::scratch {
namespace {

// An inline extent counts as its bytes and its records.
constexpr uint64_t kInlineOverheadBytes = 128;
constexpr uint64_t kInlineBytesToFold = 256 * kKiB;

constexpr uint64_t kLeastWasteBytes = 64 * kKiB;
constexpr uint64_t kMaxCompactionBytes = 4 * kMiB;  // One blob.

uint64_t inline_weight(const ExtentData& extent) {
  return extent.blob.empty() ? extent.length + kInlineOverheadBytes : 0;
}

bool is_wasteful(const BlobUseData& use) {
  const uint64_t waste = minus_or_zero(use.length, use.live_bytes);
  return waste >= kLeastWasteBytes && 3 * waste > use.length;
}

}  // namespace

void go_back_to_close(InodeData& inode, const UnclosedData& file) {
  inode.version = file.version;
  inode.size = file.size;
  inode.mtime = file.mtime;
  inode.used_bytes = file.used_bytes;
}

void Content::adopt(const Id& blob, uint32_t length) {
  adopted_[blob] = {.length = length};
  txn_.adopted_blobs.push_back(blob);
}

// An extent's key has its end, so that the first one after an offset is the first that matters.
void Content::insert(const ExtentData& extent) {
  txn_.put(txn_.key(Part::extent, inode_.number, end_of(extent)), encode(extent));
  txn_.put(txn_.key(Part::extent_of_blob, inode_.number, extent.blob, end_of(extent)), "");
  for (uint64_t* count : {&inode_.used_bytes, &txn_.volume.used_bytes}) {
    *count += extent.length;
  }
  for (uint64_t* count : {&inode_.inline_bytes, &txn_.volume.inline_bytes}) {
    *count += inline_weight(extent);
  }
}

void Content::remove(const ExtentData& extent) {
  txn_.erase(txn_.key(Part::extent, inode_.number, end_of(extent)));
  txn_.erase(txn_.key(Part::extent_of_blob, inode_.number, extent.blob, end_of(extent)));
  for (uint64_t* count : {&inode_.used_bytes, &txn_.volume.used_bytes}) {
    *count = minus_or_zero(*count, extent.length);
  }
  for (uint64_t* count : {&inode_.inline_bytes, &txn_.volume.inline_bytes}) {
    *count = minus_or_zero(*count, inline_weight(extent));
  }
}

Result<void> Content::add_use(const Id& blob, int64_t bytes) {
  if (blob.empty()) {
    return {};
  }
  if (const auto adopted = adopted_.find(blob); adopted != adopted_.end()) {
    adopted->second.live_bytes += static_cast<uint32_t>(bytes);
    return {};
  }
  const std::string key = txn_.key(Part::blob_use, blob);
  auto use = TRY(txn_.find<BlobUseData>(key));
  if (!use || use->live_bytes + bytes < 0) {
    return fail(Errc::damaged, "the account of blob {} is wrong", blob.hex());
  }
  const bool was_wasteful = is_wasteful(*use);
  use->live_bytes += static_cast<uint32_t>(bytes);
  if (use->live_bytes == 0) {
    txn_.erase(key);
    txn_.dead_blobs.push_back(blob);
  } else {
    txn_.put(key, encode(*use));
  }
  if (use->live_bytes > 0 && is_wasteful(*use)) {
    txn_.put(txn_.key(Part::compaction, inode_.number, blob), "");
    txn_.adds_compaction = true;
  } else if (was_wasteful) {
    txn_.erase(txn_.key(Part::compaction, inode_.number, blob));
  }
  return {};
}

Result<void> Content::judge_adopted() {
  for (const auto& [blob, use] : std::exchange(adopted_, {})) {
    txn_.put(txn_.key(Part::blob_use, blob), encode(use));
    TRY(add_use(blob, 0));
  }
  return {};
}

Result<void> Content::displace(const ExtentData& extent) {
  if (extent.version > kept_version_) {
    return add_use(extent.blob, -int64_t{extent.length});
  }
  txn_.activity.destroys = true;
  txn_.put(txn_.key(Part::shadow, inode_.number, end_of(extent)), encode(extent));
  return {};
}

Result<bool> Content::cut(uint64_t begin, uint64_t end, uint64_t newest, size_t limit,
                          const Take& take) {
  const std::string prefix = txn_.key(Part::extent, inode_.number);
  for (uint64_t at = begin; at < std::min(end, inode_.size); --limit) {
    if (limit == 0) {
      return false;
    }
    const auto record = TRY(txn_.next(prefix, Transaction::rest_of(at)));
    const ExtentData extent = record ? TRY(decode<ExtentData>(record->value)) : ExtentData();
    if (extent.length == 0 || extent.offset >= end) {
      break;
    }
    at = end_of(extent);
    if (extent.version > newest) {
      continue;
    }
    remove(extent);
    if (extent.offset < begin) {
      insert(clipped(extent, 0, begin));
    }
    if (at > end) {
      insert(clipped(extent, end, at));
    }
    TRY(take(clipped(extent, begin, end)));
  }
  return true;
}

Result<bool> Content::erase(uint64_t begin, uint64_t end, size_t limit) {
  return cut(begin, end, UINT64_MAX, limit, std::bind_front(&Content::displace, this));
}

Result<void> Content::write(std::span<const ExtentData> extents) {
  for (ExtentData extent : extents) {
    TRY(erase(extent.offset, end_of(extent)));
    extent.version = txn_.stamp;
    insert(extent);
    TRY(add_use(extent.blob, extent.length));
    inode_.size = std::max(inode_.size, end_of(extent));
  }
  if (inode_.inline_bytes >= kInlineBytesToFold) {
    txn_.put(txn_.key(Part::compaction, inode_.number, Id()), "");
    txn_.adds_compaction = true;
  }
  return judge_adopted();
}

Result<void> Content::replace_with_copies(std::span<const ExtentData> copies, uint64_t basis) {
  std::vector<ExtentData> placed;
  for (const ExtentData& copy : copies) {
    TRY(cut(copy.offset, end_of(copy), basis, SIZE_MAX, [&](const ExtentData& old) -> Result<void> {
      ExtentData part = clipped(copy, old.offset, end_of(old));
      part.version = old.version;
      TRY(add_use(part.blob, part.length));
      if (placed.empty() ||
          (placed.back().version <= kept_version_) != (part.version <= kept_version_) ||
          !absorb(placed.back(), part)) {
        placed.push_back(std::move(part));
      }
      return add_use(old.blob, -int64_t{old.length});
    }));
  }
  for (const ExtentData& extent : placed) {
    insert(extent);
  }
  return judge_adopted();
}

Result<void> Content::drop_shadow() {
  const std::string prefix = txn_.key(Part::shadow, inode_.number);
  TRY(txn_.each(prefix, [&](const Transaction::Record& record) -> Result<void> {
    const ExtentData extent = TRY(decode<ExtentData>(record.value));
    txn_.erase(prefix + record.rest);
    return add_use(extent.blob, -int64_t{extent.length});
  }));
  return {};
}

Result<bool> Content::is_written_since(const ExtentData& range, uint64_t version) const {
  const std::string prefix = txn_.key(Part::extent, inode_.number);
  for (uint64_t at = range.offset; at < end_of(range);) {
    const auto record = TRY(txn_.next(prefix, Transaction::rest_of(at)));
    if (!record) {
      break;
    }
    const ExtentData extent = TRY(decode<ExtentData>(record->value));
    if (extent.offset < end_of(range) && extent.version > version) {
      return true;
    }
    at = end_of(extent);
  }
  return false;
}

// Gives the offset up to which it has them all.
Result<uint64_t> Content::gather(Part part, uint64_t begin, uint64_t end,
                                 std::vector<ExtentData>& into) const {
  const std::string prefix = txn_.key(part, inode_.number);
  uint64_t at = begin;
  for (size_t count = 0; at < end && count < kMaxExtentsPerMessage; ++count) {
    const auto record = TRY(txn_.next(prefix, Transaction::rest_of(at)));
    if (!record) {
      return kMaxSize;
    }
    const ExtentData extent = TRY(decode<ExtentData>(record->value));
    if (extent.offset >= end) {
      return extent.offset;
    }
    at = std::min(end, end_of(extent));
    count += extent.data.size() / kKiB;
    if (kept_version_ == 0 || extent.version <= kept_version_) {
      ExtentData wanted = clipped(extent, begin, end);
      if (into.empty() || !absorb(into.back(), wanted)) {
        into.push_back(std::move(wanted));
      }
    }
  }
  return at;
}

Result<MapData> Content::map(uint64_t begin, uint64_t end) const {
  MapData map{.size = inode_.size,
              .version = inode_.version,
              .inode = inode_.number,
              .foreign_version = foreign_version_of(inode_, txn_.session)};
  map.end = TRY(gather(Part::extent, begin, end, map.extents));
  if (kept_version_ != 0) {
    map.end = std::min(map.end, TRY(gather(Part::shadow, begin, end, map.extents)));
    std::erase_if(map.extents, [&](const ExtentData& each) { return each.offset >= map.end; });
    std::ranges::sort(map.extents, {}, &ExtentData::offset);
  }
  return map;
}

Result<std::vector<ExtentData>> Content::compaction() {
  std::vector<ExtentData> found;
  uint64_t bytes = 0;
  const std::string compactions = txn_.key(Part::compaction, inode_.number);
  const auto take_blob = [&](const Transaction::Record& compaction) -> Result<void> {
    const Id blob = last_id_of(compaction.rest);
    std::vector<ExtentData> extents;
    const auto take = [&](const Transaction::Record& record) -> Result<void> {
      const auto key = txn_.key(Part::extent, inode_.number, number_in(record.rest));
      extents.push_back(TRY(txn_.find<ExtentData>(key)).value_or(ExtentData()));
      return {};
    };
    if (!blob.empty() || inode_.inline_bytes >= kInlineBytesToFold / 2) {
      TRY(txn_.each(txn_.key(Part::extent_of_blob, inode_.number, blob), take,
                    std::max<size_t>(1, kMaxExtentsPerMessage - found.size())));
    }
    if (extents.empty()) {
      txn_.erase(compactions + compaction.rest);
    }
    for (ExtentData& extent : extents) {
      if (found.size() < kMaxExtentsPerMessage && bytes + extent.length <= kMaxCompactionBytes) {
        bytes += extent.length;
        found.push_back(std::move(extent));
      }
    }
    return {};
  };
  constexpr size_t kBlobsPerCompaction = 16;
  TRY(txn_.each(compactions, take_blob, kBlobsPerCompaction));
  std::ranges::sort(found, {}, &ExtentData::offset);
  return found;
}

}  // namespace stokefs::scratch
