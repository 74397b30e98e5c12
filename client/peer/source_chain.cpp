#include "client/peer/source_chain.h"

namespace stokefs::peer {

SourceChain::SourceChain(Cluster& cluster, const Options& options) : cluster_(cluster) {
  if (options.cache) {
    LocalCache::Sources sources{
        .next = std::bind_front(&SourceChain::read_beyond_cache, this),
        .stores =
            [this](const Id&, auto... request) {
              cluster_.stores().read(std::move(request)..., peers_ ? peers_->proofs() : nullptr);
            },
        .is_kept_elsewhere =
            [this](const Id& version, const Id& blob) {
              return peers_ && peers_->is_kept_by_peer(version, blob);
            },
        .spare_blobs = [this] { return peers_ ? peers_->spare_blobs() : nullptr; }};
    cache_ = std::make_unique<LocalCache>(cluster.loop(), std::move(sources), *options.cache,
                                          options.cache_memory_bytes);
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
  if (cache_) {
    cache_->note_size(version.id, version.bytes);
  }
  if (!peers_) {
    return std::make_shared<Index>(cluster_.meta(), source(), segments, version);
  }
  auto index = std::make_shared<Index>(cluster_.meta(), source(), segments, version,
                                       std::bind_front(&Peers::fetch_segment, peers_.get()));
  peers_->join(index);
  return index;
}

}  // namespace stokefs::peer
