// Where a version's bytes come from. Sources form a chain: each answers what it can, such as from
// the node's disk, and asks the next for the rest. The stores are the last.
#pragma once

#include "client/index.h"
#include "client/read/read_cache.h"

namespace stokefs {

// As StoreClient::read, for ranges of one version or volume.
using BlobSource = std::function<void(const Id& version, std::vector<BlobRange>, Lane, Deadline,
                                      Callback<Buffer>)>;

inline BlobSource source_of(StoreClient& stores) {
  return [&stores](const Id&, auto... request) { stores.read(std::move(request)...); };
}

// The data of a segment's files. The source must last while anything is fetched.
inline ByteStream stream_of(const BlobSource& source, const Id& version, SharedSegment segment) {
  const ByteStream::Name name{version, segment->number};
  return {name, [&source, version, segment = std::move(segment)](uint64_t begin, uint64_t end,
                                                                 auto... request) {
            source(version, segment->ranges(begin, end), std::move(request)...);
          }};
}

}  // namespace stokefs
