// Where a mount of datasets gets its bytes: from the cache on the node's disk, then from its peers,
// and then from the stores. It may lack either of the first two. Belongs to the cluster's loop.
#pragma once

#include "client/peer/peers.h"

namespace stokefs::peer {

class SourceChain {
 public:
  struct Options {
    std::optional<CacheOptions> cache;
    uint64_t cache_memory_bytes = 0;
    std::optional<peer::Options> peers;
  };

  SourceChain(Cluster& cluster, const Options& options);

  [[nodiscard]] BlobSource source();

  // The chain must outlast the queries of the index.
  std::shared_ptr<Index> open(SegmentCache& segments, const wire::VersionInfoData& version);

  // Null if there is none.
  [[nodiscard]] LocalCache* cache() const { return cache_.get(); }
  [[nodiscard]] Peers* peers() const { return peers_.get(); }

 private:
  void read_beyond_cache(const Id& version, std::vector<BlobRange> ranges, Lane lane,
                         Deadline deadline, Callback<Buffer> done);

  Cluster& cluster_;
  std::unique_ptr<LocalCache> cache_;
  std::unique_ptr<Peers> peers_;
};

}  // namespace stokefs::peer
