#include "client/peer/source_chain.h"

namespace stokefs::peer {

SourceChain::SourceChain(Cluster& cluster, const Options& options) : cluster_(cluster) {
  if (options.cache) {
    cache_ = std::make_unique<LocalCache>(
        cluster.loop(),
        LocalCache::Sources{std::bind_front(&SourceChain::read_beyond_cache, this),
                            source_of(cluster.stores()),
                            std::bind_front(&SourceChain::is_worth_keeping, this)},
        *options.cache, options.cache_memory_bytes);
  }
  if (options.peers) {
    peers_ = std::make_unique<Peers>(cluster, *options.peers, cache_.get());
  }
}

BlobSource SourceChain::source() {
  if (cache_) {
    return std::bind_front(&LocalCache::read, cache_.get());
  }
  return std::bind_front(&SourceChain::read_beyond_cache, this);
}

void SourceChain::read_beyond_cache(const Id& version, std::vector<BlobRange> ranges, Lane lane,
                                    Deadline deadline, Callback<Buffer> done) {
  if (peers_) {
    peers_->read(version, std::move(ranges), lane, deadline, std::move(done));
  } else {
    cluster_.stores().read(std::move(ranges), lane, deadline, std::move(done));
  }
}

std::shared_ptr<Index> SourceChain::open(SegmentCache& segments,
                                         const wire::VersionInfoData& version) {
  sizes_[version.id] = version.bytes;
  if (!peers_) {
    return std::make_shared<Index>(cluster_.meta(), segments, version);
  }
  auto index = std::make_shared<Index>(cluster_.meta(), segments, version,
                                       std::bind_front(&Peers::fetch_segment, peers_.get()));
  peers_->join(index);
  return index;
}

// A copy of what a peer keeps saves the network, so long as it takes no room that is needed.
bool SourceChain::is_worth_keeping(const Id& version, const Id& blob) const {
  return !peers_ || !peers_->is_kept_by_peer(version, blob) || do_all_versions_fit();
}

bool SourceChain::do_all_versions_fit() const {
  uint64_t bytes = 0;
  for (const Id& version : cache_->in_use()) {
    const auto size = sizes_.find(version);
    bytes += size == sizes_.end() ? 0 : size->second;
  }
  return bytes <= cache_->options().size_bytes;
}

}  // namespace stokefs::peer
