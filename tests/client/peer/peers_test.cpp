#include "client/peer/peers.h"

#include "core/loop_thread.h"
#include "tests/support/local_cluster.h"

namespace stokefs::peer {
namespace {

// A mount, and a peer of it that the test plays. The servers have a loop and a thread of their own.
struct TwoPeers {
  using Answer =
      std::function<void(const wire::BlocksRequestData&, const std::shared_ptr<Exchange>&)>;

  TwoPeers() {
    const Id store = pool.add_store(kGiB, 100 * kMiB);
    for (uint64_t tree = 0; tree < kTreeCount; ++tree) {
      const Id blob{.high = Id::random().high, .low = tree};
      must(pool.loop->await<void>([&](auto done) {
        pool.blobs.write(store, {.blob = blob, .length = kLength}, {sealed_copy(blob, content)},
                         Clock::now() + 10s, done);
      }));
      ranges.push_back({holders_of({store}), blob, 1, kLength - 1});
    }
    servers.emplace(*pool.loop);
    cluster = must(Cluster::connect(pool.file));
    peers = std::make_unique<Peers>(*cluster,
                                    Options{pool.file.credential, 60s, 16 * kMiB, [](uint64_t) {}});
  }

  // Gives the mount as a member.
  Member join_as_peer(Answer its_answer) {
    answer = std::move(its_answer);
    server.emplace(cluster->loop(), credential_among_peers(pool.file.credential));
    server->answer(kPing, [](const auto&) { return wire::EmptyData(); });
    server->handle(kGetBlocks, [this](const auto& request, const Buffer&, const auto& exchange) {
      ++asked;
      answer(request, exchange);
    });
    wire::SwarmRequestData request;
    request.scope = scope;
    request.member = std::make_unique<Member>(Member{
        .id = Id::random(), .address = must(server->listen(tcp(), {.host = "127.0.0.1"})).text()});
    must(cluster->meta().ask(meta_rpc::kJoinSwarm, request, 10s));
    run_until(cluster->loop(), [&] {
      std::ignore = peers->is_sharing(scope);
      return peers->counts().peers == 1;
    });
    const auto reply = must(cluster->loop().await<Reply<wire::SwarmReplyData>>([&](auto done) {
      cluster->meta().call(meta_rpc::kJoinSwarm, request, Clock::now() + 10s, done);
    }));
    const auto members =
        must(decode<wire::MembersData>(std::string(text_of(reply.payload.bytes())))).members;
    return members.at(members.at(0).id == request.member->id ? 1 : 0);
  }

  void read_all() {
    const Buffer bytes = must(cluster->loop().await<Buffer>(
        [&](auto done) { peers->read(scope, ranges, Lane::demand, Clock::now() + 60s, done); }));
    for (size_t i = 0; i < ranges.size(); ++i) {
      CHECK(text_of(bytes.bytes()).substr(i * (kLength - 1), kLength - 1) == content.substr(1));
    }
  }

  [[nodiscard]] Transport& tcp() const { return cluster->clients().transports().tcp(); }

  static constexpr uint32_t kLength = (2 * kBlockBytes) + 5;
  std::string content = pattern(kLength);
  Id scope = Id::random();
  std::vector<BlobRange> ranges;
  LocalCluster pool;
  std::optional<LoopThread> servers;
  std::unique_ptr<Cluster> cluster;
  std::unique_ptr<Peers> peers;
  std::optional<RpcServer> server;
  Answer answer;
  size_t asked = 0;
};

}  // namespace

TEST_CASE("a peer that is wrong, or only answers pings, is left alone, and the stores answer") {
  TwoPeers two;
  std::vector<std::shared_ptr<Exchange>> unanswered;
  const std::string fault = GENERATE("damaged", "another blob", "short", "stuck");
  two.join_as_peer([&](const wire::BlocksRequestData& request, const auto& exchange) {
    Buffer sealed = sealed_copy(fault == "another blob" ? Id::random() : request.blob, two.content);
    if (fault == "damaged") {
      sealed.bytes()[5000] ^= 1U;
    }
    sealed = sealed.slice(0, fault == "short" ? kSealedBlockBytes : sealed.size());
    if (fault == "stuck") {
      unanswered.push_back(exchange);
    } else {
      exchange->reply(Result(wire::BlocksReplyData()), {sealed});
    }
  });
  two.read_all();
  CHECK(two.peers->counts().fetched.bytes == 0);
  CHECK(two.peers->counts().fetched.failures == two.asked);
}

TEST_CASE("a grant's holder takes a segment from a peer only as the manifest describes it") {
  const auto loop = must(EventLoop::create());
  const Verifier verifier(*loop, {.grant = Id::random()}, kMiB);
  const std::string digest(text_of(sha256(bytes_of("segment"))));
  CHECK(verifier.check_segment(digest, bytes_of("segment")));
  CHECK(!verifier.check_segment(digest, bytes_of("forgery")));
  CHECK(!verifier.can_check_segment(""));
}

TEST_CASE("a mount serves only its own tenant, what it shares, and blocks that a blob can have") {
  TwoPeers two;
  const Member mount = two.join_as_peer(
      [](const auto&, const auto& exchange) { exchange->refuse(fail(Errc::busy, "no")); });
  const auto ask = [&](const Credential& credential, const wire::BlocksRequestData& request) {
    RpcClient client(two.cluster->loop(), credential, "the peer", [&] {
      return RpcClient::Route{&two.tcp(), must(Address::parse(mount.address))};
    });
    return client.ask(kGetBlocks, request, 10s);
  };
  const Credential& key = two.pool.file.credential;
  const Credential own = credential_among_peers(key);
  const wire::BlocksRequestData sound{.member = mount.id,
                                      .scope = two.scope,
                                      .blob = two.ranges[0].blob,
                                      .count = 3,
                                      .stores = *two.ranges[0].holders};
  must(ask(own, sound));
  CHECK(must(ask(own, sound)).was_shared);

  const Credential grant = key.narrowed(Id::random(), 0);
  CHECK(error_of(ask(grant, sound)).code == Errc::denied);
  CHECK(error_of(ask(credential_among_peers(grant), sound)).code == Errc::denied);

  auto request = sound;
  request.scope = Id::random();
  CHECK(error_of(ask(own, request)).code == Errc::busy);
  request = sound;
  request.first = UINT32_MAX;
  CHECK(error_of(ask(own, request)).code == Errc::invalid);
}

}  // namespace stokefs::peer
