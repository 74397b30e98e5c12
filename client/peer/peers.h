// Puts together all that lets a mount share what it reads with the other mounts of its job.
// docs/peers.md says what that does. Belongs to the cluster's loop.
#pragma once

#include "client/cluster.h"
#include "client/peer/router.h"

namespace stokefs::peer {

struct Options {
  Credential credential;
  Duration timeout{};  // The mount's. Its own reads may wait for what it fetches for a peer.
  uint64_t memory_bytes = 0;

  // It borrows its memory from another cache, so that a mount with no peers gives up none. This is
  // told how much it has now.
  std::function<void(uint64_t bytes)> on_memory;
};

struct Counts {
  Router::Counts fetched;
  uint64_t index_bytes = 0;
  uint64_t served_bytes = 0;
  uint64_t peers = 0;  // Now.
};

class Peers {
 public:
  // The cache may be null. Nothing listens until the first join or read.
  Peers(Cluster& cluster, Options options, LocalCache* cache = nullptr);

  // Also lets the peers ask for the index's segments, for as long as it lasts.
  void join(const std::shared_ptr<Index>& index);

  // For what the mount is made to show. A rank that starts late then finds its share in place.
  void hold(const Id& scope);

  // As a BlobSource. The scope may be a volume too.
  void read(const Id& scope, std::vector<BlobRange> ranges, Lane lane, Deadline deadline,
            Callback<Buffer> done);

  // As a SegmentSource.
  void fetch_segment(const SegmentWish& wish, const Callback<SharedSegment>& done);

  // For reads from the stores whose blocks may go to peers. Null if those need none.
  [[nodiscard]] const SharedProofs& proofs() const { return verifier_.proofs(); }

  // By one that answers.
  [[nodiscard]] bool is_kept_by_peer(const Id& version, const Id& blob);

  // Those that belong to other caches, as things stand. Null while it has no peers.
  [[nodiscard]] CacheDirectory::IsSpare spare_blobs() const;

  // For a reader that could go around the mount: whether the other nodes seem to read the same.
  [[nodiscard]] bool is_sharing(const Id& version);

  [[nodiscard]] Counts counts() const {
    return {router_.counts(), index_bytes_, server_.served_bytes(), peer_count_};
  }

 private:
  void describe(const Callback<Member>& done);
  void on_members_changed();
  void close_needless_links();
  [[nodiscard]] Deadline serving_deadline() const;
  void serve_blocks(const wire::BlocksRequestData& request, const Callback<Server::Blocks>& done);
  void serve_segment(const Id& version, uint32_t number, const Callback<SharedSegment>& done);
  void report_memory();
  void tick();

  Cluster& cluster_;
  Options options_;
  LocalCache* cache_;
  Network network_;
  RelayCache relay_;
  Verifier verifier_;
  LinkTable links_;
  Server server_;
  Roster roster_;
  Router router_;
  std::map<Id, std::weak_ptr<Index>> indexes_;
  uint64_t index_bytes_ = 0;
  std::shared_ptr<const Swarms> swarms_ = std::make_shared<Swarms>();
  Deadline members_changed_ = Deadline::min();
  uint64_t peer_count_ = 0;
  Timer tick_;
};

}  // namespace stokefs::peer
