// Which sessions may still answer from their copies of directories' records. Nothing is stored.
#pragma once

#include "meta/volume/transaction.h"

namespace stokefs::scratch {

class DirectoryLeases {
 public:
  // Leases from before the service started may not have ended.
  explicit DirectoryLeases(Deadline start) : inherited_until_(start + kDirectoryLease) {}

  // Gives those of the transaction's directories that its session may keep.
  std::vector<InodeData> grant(const Transaction& txn, Deadline now);

  // When the transaction may be applied. If that is not yet, its directories are taken to be
  // shared, and are not leased for a while.
  Deadline claim(const Transaction& txn, Deadline now);

  void forget_ended(Deadline now);

 private:
  struct Lease {
    Id last_holder;
    Deadline ends;
    Deadline ends_for_others;
    Deadline shared_until;
  };

  Deadline inherited_until_;
  std::map<std::pair<Id, uint64_t>, Lease> leases_;  // By volume and directory.
};

}  // namespace stokefs::scratch
