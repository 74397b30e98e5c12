// Reads and writes a volume's mirrors, in as many calls as that takes.
#pragma once

#include "client/volume/blocking_volume.h"
#include "transfer/drain/entry.h"

namespace stokefs::drain {

Result<void> for_each_mirror(scratch::BlockingVolume& client, const std::string& path,
                             scratch::Reach reach,
                             const std::function<Result<void>(Entry&)>& visit);

Result<void> put_mirrors(scratch::BlockingVolume& client, std::vector<Entry> entries);

// Has the next round copy them again. The empty path only asks for a round.
Result<void> note_missing(scratch::BlockingVolume& client, std::span<const std::string> paths);

}  // namespace stokefs::drain
