// Some savers remove a file and make a new one under its name. Until the new one is closed, the
// drain takes the removed one, just as it takes the earlier content of a file that is overwritten.
// If the target lacks that file, the name's change record points to it as its stand-in.
//
// A stand-in is an orphan at first. If it is still needed when it would be reclaimed, it becomes a
// record that only rounds can find, and its content a shadow, which counts against no quota.
#pragma once

#include "meta/volume/transaction.h"

namespace stokefs::scratch {

class StandIns {
 public:
  explicit StandIns(Transaction& txn) : txn_(txn) {}

  // Empty if the change has none, and so its name counts as removed.
  [[nodiscard]] Result<InodeData> of(const ChangeData& change) const;

  [[nodiscard]] Result<std::optional<InodeData>> find_kept(uint64_t number) const;

  // Before an orphan is reclaimed, with the directory and name that it last had. Says whether it
  // is kept, and so needs its attributes.
  Result<bool> keep_if_needed(InodeData& orphan, const std::string& place);

  // The caller stores or erases the change.
  Result<void> drop(ChangeData& change);

 private:
  [[nodiscard]] Result<bool> has_never_been_closed(const std::string& place) const;

  Transaction& txn_;
};

}  // namespace stokefs::scratch
