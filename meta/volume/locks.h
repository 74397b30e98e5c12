// The locks on a volume's files. flock and POSIX locks are apart, as on Linux.
#pragma once

#include "meta/volume/transaction.h"

namespace stokefs::scratch {

// For the transaction's session. It never waits.
Result<LockReplyData> lock(Transaction& txn, const LockRequestData& request);
Result<void> doubt_locks(Transaction& txn, const LockDoubtData& doubt);
Result<void> drop_all_locks(Transaction& txn);

}  // namespace stokefs::scratch
