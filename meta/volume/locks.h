// The locks on a volume's files. flock and POSIX locks are apart, as on Linux.
#pragma once

#include "meta/volume/draft.h"

namespace stokefs::scratch {

// For the draft's session. It never waits.
Result<LockReplyData> lock(Draft& draft, const LockRequestData& request);
Result<void> doubt_locks(Draft& draft, const LockDoubtData& doubt);
Result<void> drop_all_locks(Draft& draft);

}  // namespace stokefs::scratch
