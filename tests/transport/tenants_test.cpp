#include "tests/support/support.h"
#include "transport/common/common_generated.h"
#include "transport/fair_dispatcher.h"
#include "transport/rpc_client.h"
#include "transport/rpc_server.h"
#include "transport/tcp/tcp_transport.h"

namespace stokefs {
namespace {

constexpr Method<wire::EmptyData, wire::EmptyData> kQuick{100};
constexpr Method<wire::EmptyData, wire::EmptyData> kHeld{101};

struct SharedServer {
  explicit SharedServer(RpcServerLimits limits) : server(*loop, credential, limits) {
    for (const auto method : {kQuick, kHeld}) {
      server.permit(method, [](const auto&, const Peer&) { return Result<void>(); });
    }
    server.answer(kQuick, [](const auto&) { return wire::EmptyData(); });
    server.handle(kHeld, [this](const auto&, const Buffer&, const auto& exchange) {
      held.push_back(exchange);
    });
    address = must(server.listen(tcp, {.host = "127.0.0.1"}));
  }

  RpcClient& connect(const Id& grant) {
    return clients.emplace_back(*loop, credential.narrowed(grant, 0), "the server",
                                [this] { return RpcClient::Route{&tcp, address}; });
  }

  std::unique_ptr<EventLoop> loop = must(EventLoop::create());
  TcpTransport tcp{*loop};
  Credential credential{.key = Key::random()};
  RpcServer server;
  Address address;
  std::vector<std::shared_ptr<Exchange>> held;
  std::deque<RpcClient> clients;
};

}  // namespace

TEST_CASE("one grant gets half of a server's connections, and is told so") {
  SharedServer shared({.connections = 16});
  const Id greedy = Id::random();
  for (int i = 0; i < 8; ++i) {
    must(shared.connect(greedy).ask(kQuick, {}, 10s));
  }
  const auto refused = shared.connect(greedy).ask(kQuick, {}, 1s);
  REQUIRE_FALSE(refused);
  CHECK(mentions(refused.error(), "too many connections"));
  CHECK(shared.connect(Id::random()).ask(kQuick, {}, 10s));
}

TEST_CASE("one grant's open requests are bounded over all of its connections") {
  SharedServer shared({.grant_bytes = 4 * kMiB});
  const Id greedy = Id::random();
  const Buffer payload = Buffer::copy_of(bytes_of(std::string(256 * kKiB, 'x')));
  size_t answered = 0;
  for (int i = 0; i < 4; ++i) {
    RpcClient& client = shared.connect(greedy);
    for (int call = 0; call < 20; ++call) {
      client.call(kHeld, {}, Clock::now() + 60s,
                  [&](const auto& reply) { answered += reply ? 1 : 0; }, {payload});
    }
  }
  run_until(*shared.loop, [&] { return shared.held.size() >= 15; });
  CHECK(shared.connect(Id::random()).ask(kQuick, {}, 10s));
  shared.loop->run_for(100ms);
  CHECK(shared.held.size() <= 16 + 4);
  run_until(*shared.loop, [&] {
    for (const auto& exchange : std::exchange(shared.held, {})) {
      exchange->reply(Result(wire::EmptyData()));
    }
    return answered == 80;
  });
}

TEST_CASE("a tenant's request does not wait behind another's backlog") {
  const auto loop = must(EventLoop::create());
  FairDispatcher dispatcher(*loop);
  const Id greedy = Id::random();
  std::vector<int> order;
  for (int i = 0; i < 100; ++i) {
    dispatcher.submit(greedy, [&order, i] {
      std::this_thread::sleep_for(200us);
      order.push_back(i);
    });
  }
  dispatcher.submit(Id::random(), [&] { order.push_back(-1); });
  run_until(*loop, [&] { return order.size() == 101; });
  CHECK(order[1] == -1);
  std::erase(order, -1);
  CHECK(std::ranges::is_sorted(order));
}

}  // namespace stokefs
