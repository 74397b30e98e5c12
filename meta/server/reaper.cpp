#include "meta/server/reaper.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr size_t kBlobsPerReaping = 512;
constexpr size_t kPagesPerReaping = 16;  // Of an index, which are far larger than a blob's record.
constexpr size_t kBlobsLikeOneVersion = 16;
constexpr std::string_view kLeftOnStores = "left";

}  // namespace

Result<void> Reaper::load() {
  using Fate = BlobTable::Fate;
  const auto add = [this](std::string_view key, const std::string& value) -> Result<void> {
    work_.push_back({.id = last_id_of(key),
                     .fate = value == kLeftOnStores ? Fate::left_on_stores : Fate::deleted});
    return {};
  };
  TRY(database_.scan(key_of(Table::dropped), add));
  // A blob's fate is that of its last holder, and one that is to be left must not be deleted.
  std::ranges::sort(work_, {}, [](const Work& each) { return each.fate != Fate::deleted; });
  blobs_.set_has_dropped_holders(is_busy());
  return {};
}

Result<void> Reaper::take(const std::vector<Id>& ids, BlobTable::Fate fate, Batch batch) {
  for (const Id& id : ids) {
    batch.put(key_of(Table::dropped, id),
              std::string(fate == BlobTable::Fate::left_on_stores ? kLeftOnStores : ""));
  }
  TRY(database_.write(batch, Durability::synced));
  for (const Id& id : ids) {
    work_.push_back({.id = id, .fate = fate});
  }
  blobs_.set_has_dropped_holders(is_busy());
  return {};
}

bool Reaper::has(const Id& id) const {
  return std::ranges::find(work_, id, &Work::id) != work_.end();
}

Result<void> Reaper::step() {
  for (size_t left = kBlobsPerReaping; left > 0 && is_busy();) {
    left = minus_or_zero(left, TRY(step_first(left)));
  }
  return {};
}

// Lazy writes will do: what a power cut undoes is done again.
Result<size_t> Reaper::step_first(size_t most) {
  Work& work = work_.front();
  const std::vector<Id> blobs = TRY(blobs_.blobs_of(work.id, most, work.last_blob));
  BlobTable::Edit edit;
  TRY(blobs_.unshare(edit, work.id, blobs, work.fate));
  size_t pages = 0;
  const auto erase = [&](std::string_view key, const std::string&) -> Result<void> {
    edit.batch.erase(std::string(key));
    ++pages;
    return {};
  };
  if (blobs.size() < most) {
    for (const Table table : {Table::segment, Table::members, Table::backing, Table::loaded,
                              Table::recipe, Table::witnesses}) {
      TRY(database_.scan(key_of(table, work.id), erase, kPagesPerReaping - pages));
    }
  }
  const bool is_done = blobs.size() < most && pages < kPagesPerReaping;
  if (is_done) {
    edit.batch.erase(key_of(Table::dropped, work.id));
  }
  TRY(blobs_.commit(std::move(edit), Durability::lazy));
  if (!is_done) {
    work.last_blob = blobs.empty() ? work.last_blob : blobs.back();
    return most;
  }
  work_.pop_front();
  blobs_.set_has_dropped_holders(is_busy());
  return blobs.size() + kBlobsLikeOneVersion;
}

}  // namespace stokefs
