#include "meta/volume/stand_ins.h"

#include "meta/volume/content.h"

namespace stokefs::scratch {

Result<std::optional<InodeData>> StandIns::find_kept(uint64_t number) const {
  return txn_.find<InodeData>(txn_.key(Part::stand_in, number));
}

Result<InodeData> StandIns::of(const ChangeData& change) const {
  if (change.stand_in == 0) {
    return InodeData();
  }
  const auto kept = TRY(find_kept(change.stand_in));
  InodeData inode = kept ? *kept : TRY(txn_.inode(change.stand_in));
  inode.links = 1;
  // What is written to it after its removal has never had the name.
  return inode.version > change.removed ? InodeData() : inode;
}

Result<bool> StandIns::has_never_been_closed(const std::string& place) const {
  const auto entry = TRY(txn_.find<EntryData>(txn_.key(Part::entry, place)));
  if (!entry) {
    return false;
  }
  const auto file = TRY(txn_.find<UnclosedData>(txn_.key(Part::unclosed, entry->inode)));
  return file && file->version == 0;
}

Result<bool> StandIns::keep_if_needed(InodeData& orphan, const std::string& place) {
  const std::string key = txn_.key(Part::change, place);
  auto change = TRY(txn_.find<ChangeData>(key));
  if (!change || change->stand_in != orphan.number) {
    return false;
  }
  InodeData kept = orphan;
  const std::string unclosed = txn_.key(Part::unclosed, orphan.number);
  if (const auto file = TRY(txn_.find<UnclosedData>(unclosed))) {
    go_back_to_close(kept, *file);
  }
  if (kept.version == 0 || orphan.version > change->removed || !TRY(has_never_been_closed(place))) {
    change->stand_in = 0;  // No round may see it half reclaimed.
    txn_.put(key, encode(*change));
    return false;
  }
  TRY(Content(txn_, orphan, kept.version).erase(0, kMaxSize));
  txn_.put(txn_.key(Part::stand_in, orphan.number), encode(kept));
  txn_.erase(unclosed);
  txn_.unclosed[orphan.number].reset();
  return true;
}

Result<void> StandIns::drop(ChangeData& change) {
  const uint64_t number = std::exchange(change.stand_in, 0);
  if (number == 0) {
    return {};
  }
  auto kept = TRY(find_kept(number));
  if (!kept) {
    return {};
  }
  txn_.erase(txn_.key(Part::stand_in, number));
  TRY(txn_.erase_xattrs(*kept));
  return Content(txn_, *kept).drop_shadow();
}

}  // namespace stokefs::scratch
