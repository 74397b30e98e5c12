// Where a version's bytes come from. Sources form a chain: each answers what it can, such as from
// the node's disk, and asks the next for the rest. The stores are the last.
#pragma once

#include "client/index.h"
#include "client/read/read_cache.h"

namespace stokefs {

// The data of a segment's files. The source must last while anything is fetched.
inline ByteStream stream_of(const BlobSource& source, const Id& version, SharedSegment segment) {
  const ByteStream::Name name{version, segment->number};
  return {name, [&source, version, segment = std::move(segment)](uint64_t begin, uint64_t end,
                                                                 auto... request) {
            source(version, segment->ranges(begin, end), std::move(request)...);
          }};
}

}  // namespace stokefs
