// A volume's mirrors, which say what its target has.
#pragma once

#include "meta/volume/draft.h"

namespace stokefs::scratch {

// It has mode 0 if there is none.
Result<MirrorData> find_mirror(const Draft& draft, const std::string& path);

// In byte order of path. There may be more if the page is full.
Result<MirrorsData> list_mirrors(const Draft& draft, const MirrorRequestData& request);

// Those that are erased are forgotten.
void put_mirrors(Draft& draft, const MirrorsData& request);

// Has the next round copy them again.
Result<void> note_missing(Draft& draft, const PathsData& request);

}  // namespace stokefs::scratch
