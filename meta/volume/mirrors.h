// A volume's mirrors, which say what its target has.
#pragma once

#include "meta/volume/transaction.h"

namespace stokefs::scratch {

// It has mode 0 if there is none.
Result<MirrorData> find_mirror(const Transaction& txn, const std::string& path);

// In byte order of path. There may be more if the page is full.
Result<MirrorsData> list_mirrors(const Transaction& txn, const MirrorRequestData& request);

// Those that are erased are forgotten.
void put_mirrors(Transaction& txn, const MirrorsData& request);

// Has the next round copy them again.
Result<void> note_missing(Transaction& txn, const PathsData& request);

}  // namespace stokefs::scratch
