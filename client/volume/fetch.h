// Gets a range of a volume's file: its map, and then its bytes. Belongs to the link's loop.
#pragma once

#include "client/volume/volume_link.h"

namespace stokefs::scratch {

struct Fetched {
  Buffer bytes;                  // Short only at the end of the file.
  uint64_t version = 0;          // 0 if the file changed meanwhile.
  bool is_hole = false;          // All of it,
  uint64_t next_data = 0;        // and all that follows, up to here.
  uint64_t first_version = 0;    // The file's, as the fetch began.
  uint64_t newest_write = 0;     // The version that last wrote any of it.
  uint64_t foreign_version = 0;  // As in a map.
};

// Looks again if the blobs of a file that has been overwritten are gone.
void fetch(VolumeLink& link, const MapRequestData& range, Lane lane, Callback<Fetched> done);

// The bytes of the extents, joined. It may finish inside the call.
void read_extents(VolumeLink& link, const BlobSource& source, std::vector<ExtentData> extents,
                  Lane lane, Callback<Buffer> done);

}  // namespace stokefs::scratch
