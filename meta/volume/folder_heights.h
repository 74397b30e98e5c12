// How many levels of folders lie below each folder, so that a move can be checked against the limit
// on depth without a walk of what is moved. Folders from before format 5 may count for too few.
#pragma once

#include "meta/volume/transaction.h"

namespace stokefs::scratch {

class FolderHeights {
 public:
  explicit FolderHeights(Transaction& txn) : txn_(txn) {}

  [[nodiscard]] Result<uint32_t> of(uint64_t folder) const;

  // Notes that a subfolder has come (1) or gone (-1). It visits each ancestor at most once.
  Result<void> count(uint64_t parent, uint64_t subfolder, int step);

 private:
  Transaction& txn_;
};

}  // namespace stokefs::scratch
