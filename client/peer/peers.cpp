#include "client/peer/peers.h"

#include <algorithm>

namespace stokefs::peer {
namespace {

constexpr Duration kPeersTick = 1s;
constexpr Duration kServingPatience = 30s;  // After that, the peer asks a server itself.

// Blocks are kept for nodes that lag, but not for long if none has come or wanted any lately.
constexpr Duration kKeptWhileShared = 60s;
constexpr Duration kKeptOtherwise = 5s;

// The metadata service keeps up with fewer, and is one step nearer.
constexpr size_t kLeastPeersForIndex = 3;

constexpr uint64_t kConnectionBytes = 600 * kKiB;  // With the buffers of TLS.
constexpr size_t kLeastConnections = 8;

// Half of the memory is the relay's, and a quarter is for proofs and for replies, most of which lie
// in the relay anyway. An eighth each is for the connections of either direction, and for those
// over RDMA.
constexpr uint64_t kMemoryParts = 8;
constexpr uint64_t kMemoryPerProofByte = 16;

size_t connections_within(uint64_t memory_bytes) {
  return std::max<size_t>(kLeastConnections, memory_bytes / kMemoryParts / kConnectionBytes);
}

}  // namespace

Peers::Peers(Cluster& cluster, Options options, LocalCache* cache)
    : cluster_(cluster),
      options_(std::move(options)),
      cache_(cache),
      network_{cluster.clients().transports(), credential_among_peers(options_.credential)},
      relay_(options_.memory_bytes / 2),
      verifier_(cluster.loop(), options_.credential.self,
                options_.memory_bytes / kMemoryPerProofByte),
      links_(network_),
      server_(network_,
              {.connections = connections_within(options_.memory_bytes) + (kTreeCount * kFanOut),
               .reply_bytes = std::max<uint64_t>(options_.memory_bytes / 4, kMaxBlobBytes),
               .rdma_bytes = options_.memory_bytes / kMemoryParts},
              {.blocks = std::bind_front(&Peers::serve_blocks, this),
               .segment = std::bind_front(&Peers::serve_segment, this)}),
      roster_(cluster.clients(), options_.credential.self,
              {.describe = std::bind_front(&Peers::describe, this),
               .on_change = [this] { on_members_changed(); },
               .most_owners = connections_within(options_.memory_bytes)}),
      router_(cluster.clients(), roster_, links_, relay_, verifier_, cache),
      tick_(cluster.loop()) {
  if (cache != nullptr) {
    cache->keep_proofs(proofs());
  }
  tick_.start(kPeersTick, [this] { tick(); });
}

void Peers::join(const std::shared_ptr<Index>& index) {
  indexes_[index->version().id] = index;
  roster_.join(index->version().id);
}

void Peers::hold(const Id& scope) {
  if (Membership* membership = roster_.join(scope)) {
    membership->is_held = true;
  }
}

void Peers::describe(const Callback<Member>& done) {
  Result<Address> store = fail(Errc::unavailable, "no store is up");
  for (const wire::StoreInfoData& each : cluster_.catalog().stores) {
    if (each.up && (!store || store->is_loopback())) {
      store = Address::parse(each.address);
    }
  }
  server_.listen(store, [this, done](Result<Member> self) {
    if (self && cache_ != nullptr && !cache_->is_locked_out()) {
      self->cache = cache_->options().id;
      self->cache_bytes = cache_->options().size_bytes;
    }
    done(std::move(self));
  });
}

void Peers::on_members_changed() {
  swarms_ = std::make_shared<Swarms>(roster_.swarms());
  members_changed_ = Clock::now();
  std::set<Id> peers;
  for (const auto& [scope, swarm] : *swarms_) {
    std::ranges::transform(swarm->others(), std::inserter(peers, peers.end()), &Member::id);
  }
  peer_count_ = peers.size();
  links_.keep_only(peers);
  close_needless_links();
}

// Each change of the members changes many parents, and a peer has room for only so many children.
void Peers::close_needless_links() {
  std::set<Id> needed;
  for (const auto& [scope, swarm] : *swarms_) {
    swarm->add_neighbours_to(needed);
  }
  links_.close_idle_but(needed);
}

void Peers::read(const Id& scope, std::vector<BlobRange> ranges, Lane lane, Deadline deadline,
                 Callback<Buffer> done) {
  router_.read(scope, std::move(ranges), lane, deadline, std::move(done));
  if (peer_count_ > 0) {
    report_memory();
  }
}

void Peers::fetch_segment(const SegmentWish& wish, const Callback<SharedSegment>& done) {
  const Id version = wish.version;
  const uint32_t number = wish.number;
  const Deadline deadline = wish.deadline;
  if (Membership* joining = roster_.join(version); joining != nullptr && joining->is_joining()) {
    joining->when_joined([=, this] { fetch_segment(wish, done); });
    return;
  }
  const Membership* membership = roster_.find_shared(version);
  const Swarm* swarm = membership == nullptr ? nullptr : membership->swarm().get();
  Link* parent = swarm == nullptr || swarm->others().size() < kLeastPeersForIndex ||
                         !verifier_.can_check_segment(wish.digest)
                     ? nullptr
                     : links_.to_parent(*swarm, version.low + number);
  if (parent == nullptr) {
    done(fail(Errc::unavailable, "there is no peer to ask"));
    return;
  }
  const auto probe = [this, deadline](const Callback<void>& answered) {
    cluster_.meta().call(meta_rpc::kLocate, {}, deadline, [answered](const auto& reply) {
      answered(reply ? Result<void>() : reply.error());
    });
  };
  parent->call(
      kGetSegment, {.version = version, .number = number}, deadline, probe,
      [=, this](Result<Reply<wire::PlacementsData>> reply) {
        if (!reply) {
          done(reply.error());
          return;
        }
        for (wire::PlacementData& placement : reply->body.blobs) {
          cluster_.stores().drop_unknown(placement.stores);
        }
        const Result<void> genuine = verifier_.check_segment(wish.digest, reply->payload.bytes());
        const Result<SharedSegment> segment = genuine ? wish.accept(*reply) : genuine.error();
        if (segment) {
          index_bytes_ += reply->payload.size();
        } else {
          parent->suspend(segment.error().message);
        }
        done(segment);
      });
}

Deadline Peers::serving_deadline() const {
  return Clock::now() + std::min(options_.timeout, kServingPatience);
}

void Peers::serve_blocks(const wire::BlocksRequestData& request,
                         const Callback<Server::Blocks>& done) {
  roster_.check_membership(request.scope, [this, request, done](const Result<void>& is_member) {
    if (!is_member) {
      done(is_member.error());
      return;
    }
    router_.serve(request, serving_deadline(), done);
    report_memory();
  });
}

void Peers::serve_segment(const Id& version, uint32_t number, const Callback<SharedSegment>& done) {
  roster_.check_membership(version, [this, version, number, done](const Result<void>& is_member) {
    const auto known = indexes_.find(version);
    const auto index = known == indexes_.end() ? nullptr : known->second.lock();
    if (!is_member || !index) {
      done(fail(Errc::busy, "it does not share that index"));
      return;
    }
    index->query([number](IndexView& view) { return view.segment(number); }, serving_deadline(),
                 done);
  });
}

bool Peers::is_kept_by_peer(const Id& version, const Id& blob) {
  const Membership* membership = roster_.find_shared(version);
  const Member* owner = membership == nullptr ? nullptr : membership->swarm()->owner_of(blob);
  return owner != nullptr && links_.to_owner(*membership->swarm(), *owner) != nullptr;
}

CacheDirectory::IsSpare Peers::spare_blobs() const {
  if (swarms_->empty()) {
    return nullptr;
  }
  return [swarms = swarms_](const Id& version, const Id& blob) {
    const auto swarm = swarms->find(version);
    return swarm != swarms->end() && swarm->second->owner_of(blob) != nullptr;
  };
}

bool Peers::is_sharing(const Id& version) {
  roster_.join(version);
  Membership* membership = roster_.find_shared(version);
  return membership != nullptr && membership->policy.shares_all(Clock::now());
}

void Peers::report_memory() {
  const size_t connections = links_.size() + server_.connection_count();
  const uint64_t bytes =
      relay_.used_bytes() + server_.reply_bytes() + (proofs() ? proofs()->used_bytes() : 0) +
      (cache_ == nullptr ? 0 : cache_->serving_bytes()) + (connections * kConnectionBytes);
  options_.on_memory(std::min(bytes, options_.memory_bytes));
}

void Peers::tick() {
  tick_.start(kPeersTick, [this] { tick(); });
  roster_.leave_idle();
  std::erase_if(indexes_, [](const auto& each) { return each.second.expired(); });
  close_needless_links();
  const Deadline lately = Clock::now() - kKeptWhileShared;
  const bool may_be_wanted = members_changed_ > lately || roster_.has_shared_since(lately);
  relay_.expire(may_be_wanted ? kKeptWhileShared : kKeptOtherwise);
  report_memory();
}

}  // namespace stokefs::peer
