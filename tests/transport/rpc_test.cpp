// What every transport must do, on each kind of event loop.
#include "tests/support/support.h"
#include "tests/transport/subject.h"
#include "transport/common/common_generated.h"
#include "transport/rpc_client.h"
#include "transport/rpc_server.h"

namespace stokefs {
namespace {

using Text = wire::FailureData;
constexpr Method<Text, Text> kEcho{100};
constexpr Method<Text, Text> kOther{101};

struct Link {
  explicit Link(RpcServerLimits chosen = {}) : limits(chosen) { start_server(); }

  void start_server() {
    server =
        std::make_unique<RpcServer>(*loop, Credential{.key = key, .encrypts = encrypts}, limits);
    server->handle(kEcho, [this](const auto& text, const auto& data, const auto& exchange) {
      ++echoes;
      exchange->template reply<Text>(text, {data});
    });
    address = must(server->listen(*transport, {subject_host(), 0}));
  }

  std::unique_ptr<RpcClient> client_with(const Key& held) {
    return std::make_unique<RpcClient>(
        *loop, Credential{.key = held, .encrypts = encrypts}, "the echo server",
        [this] { return RpcClient::Route{transport.get(), address}; });
  }

  // Opens a bare connection that sends the message, if any, and notes when it is closed.
  std::unique_ptr<Channel> stranger(bool& closed, std::optional<Message> message = {}) {
    auto channel = transport->connect(address);
    channel->start({.message = [](const Message& got) { CHECK(got.kind != kind::kReply); },
                    .closed = [&closed](const Error&) { closed = true; }});
    if (message) {
      channel->send(*message);
    }
    return channel;
  }

  RpcServerLimits limits;
  std::unique_ptr<EventLoop> loop =
      must(GENERATE(true, false) ? EventLoop::create() : EventLoop::create_epoll());
  std::unique_ptr<Transport> transport = make_subject(*loop);
  bool encrypts = GENERATE(false, true);
  Key key = Key::random();
  std::unique_ptr<RpcServer> server;
  Address address;
  std::unique_ptr<RpcClient> client = client_with(key);
  int echoes = 0;
};

}  // namespace

TEST_CASE("pipelined calls get their own replies, payloads and all") {
  Link link({.window_calls = 4, .window_bytes = kMiB});
  int right = 0;
  for (uint16_t i = 0; i < 60; ++i) {
    const std::string data = pattern(i % 20 == 1 ? 5 * kMiB : size_t{i} * 100, i);
    link.client->call(
        kEcho, {.code = i}, Clock::now() + 20s,
        [&right, i, data](const Result<Reply<Text>>& reply) {
          right +=
              reply && reply->body.code == i && text_of(reply->payload.bytes()) == data ? 1 : 0;
        },
        {Buffer::copy_of(bytes_of(data))});
  }
  run_until(*link.loop, [&] { return right == 60; });
  CHECK(link.echoes == 60);
}

TEST_CASE("a reply that its caller keeps is not changed by later ones") {
  Link link;
  std::vector<Buffer> kept;
  for (uint64_t i = 0; i < 300; ++i) {
    link.client->call(
        kEcho, {}, Clock::now() + 20s,
        [&](const Result<Reply<Text>>& reply) { kept.push_back(must(reply).payload); },
        {Buffer::copy_of(bytes_of(pattern(10'000, i)))});
  }
  run_until(*link.loop, [&] { return kept.size() == 300; });
  size_t right = 0;
  for (size_t i = 0; i < kept.size(); ++i) {
    right += text_of(kept[i].bytes()) == pattern(10'000, i) ? 1 : 0;
  }
  CHECK(right == kept.size());
}

TEST_CASE("a server whose window is full takes no more until it has answered") {
  Link link({.window_calls = 3});
  std::vector<std::shared_ptr<Exchange>> held;
  link.server->handle(
      kOther, [&](const auto&, const auto&, const auto& exchange) { held.push_back(exchange); });
  int answered = 0;
  for (int i = 0; i < 200; ++i) {
    link.client->call(kOther, {}, Clock::now() + 20s,
                      [&](const auto& reply) { answered += reply ? 1 : 0; });
  }
  run_until(*link.loop, [&] { return held.size() >= 3; });
  link.loop->run_for(100ms);
  CHECK(held.size() == 3);
  run_until(*link.loop, [&] {
    for (const auto& exchange : std::exchange(held, {})) {
      exchange->reply<Text>(Text());
    }
    return answered == 200;
  });
}

TEST_CASE("an oversized message closes the connection") {
  Link link({.handshake_time = 60s});
  bool closed = false;
  const auto channel = link.stranger(closed, Message{.kind = kind::kHello, .body = pattern(5000)});
  run_until(*link.loop, [&] { return closed; });
  CHECK(must(link.client->ask(kEcho, {.code = 3}, 10s)).code == 3);
}

TEST_CASE("a client with the wrong key is told so and gets nothing") {
  Link link;
  CHECK(error_of(link.client_with(Key::random())->ask(kEcho, {}, 10s)).code == Errc::denied);
  CHECK(link.echoes == 0);
}

TEST_CASE("a request sent without a handshake is not served") {
  Link link({.handshake_time = 100ms});
  bool closed = false;
  const auto channel = link.stranger(closed, Message{.kind = kEcho.kind, .body = encode(Text())});
  run_until(*link.loop, [&] { return closed; });
  CHECK(link.echoes == 0);
}

TEST_CASE("a recorded proof is of no use on another connection") {
  const Key key = Key::random();
  ClientHandshake client(Credential{key});
  ServerHandshake first(key);
  const Message proof = must(client.accept(must(first.accept(client.hello())))).value_or(Message());
  must(first.accept(proof));
  CHECK(first.complete());

  ServerHandshake second(key);
  must(second.accept(client.hello()));
  CHECK(error_of(second.accept(proof)).code == Errc::denied);
  CHECK_FALSE(second.complete());

  // Nor can a server without the key hand the client's own proof back.
  CHECK(error_of(client.accept(proof)).code == Errc::denied);
}

TEST_CASE("a handshake that was made in the clear is of no use within TLS") {
  const Key key = Key::random();
  const Message hello = ClientHandshake(Credential{key}).hello();
  CHECK(error_of(ServerHandshake(key, true).accept(hello)).code == Errc::denied);
}

TEST_CASE("idle strangers make way for a client") {
  Link link({.handshake_time = 60s, .handshakes = 2});
  std::array<bool, 2> closed{};
  const auto oldest = link.stranger(closed[0]);
  link.loop->run_for(50ms);
  const auto newer = link.stranger(closed[1]);
  link.loop->run_for(50ms);
  CHECK(must(link.client->ask(kEcho, {.message = "in"}, 10s)).message == "in");
  run_until(*link.loop, [&] { return closed[0]; });
  CHECK_FALSE(closed[1]);
}

TEST_CASE("a call waits for a server that comes back at another address") {
  Link link;
  must(link.client->ask(kEcho, {}, 10s));
  link.server.reset();
  Timer restart(*link.loop);
  restart.start(100ms, [&] { link.start_server(); });
  CHECK(must(link.client->ask(kEcho, {.message = "again"}, 10s)).message == "again");
}

TEST_CASE("a call waits out a stranger at the address of a server that it has used") {
  Link link;
  must(link.client->ask(kEcho, {}, 10s));
  const Key own = std::exchange(link.key, Key::random());
  link.start_server();
  Timer restart(*link.loop);
  restart.start(100ms, [&] {
    link.key = own;
    link.start_server();
  });
  CHECK(must(link.client->ask(kEcho, {.message = "again"}, 10s)).message == "again");

  ClientHandshake alone(Credential{own});
  CHECK(error_of(alone.accept(alone.hello())).code == Errc::unavailable);
}

TEST_CASE("a call to a silent server fails at its deadline and names the server") {
  Link link;
  std::vector<std::shared_ptr<Exchange>> ignored;
  link.server->handle(
      kOther, [&](const auto&, const auto&, const auto& exchange) { ignored.push_back(exchange); });
  const Error error = error_of(link.client->ask(kOther, {}, 200ms));
  CHECK(error.code == Errc::timed_out);
  CHECK(mentions(error, "the echo server at " + link.address.text()));
}

TEST_CASE("a call is repeated while the server is unavailable, and not after a refusal") {
  Link link;
  int calls = 0;
  link.server->answer(kOther, [&](const Text&) -> Result<Text> {
    return fail(++calls < 3 ? Errc::unavailable : Errc::no_space, "call {}", calls);
  });
  CHECK(error_of(link.client->ask(kOther, {}, 10s)).message == "call 3");
}

TEST_CASE("an unknown method is refused, and the connection goes on") {
  Link link;
  CHECK(error_of(link.client->ask(kOther, {}, 10s)).code == Errc::unsupported);
  CHECK(must(link.client->ask(kEcho, {.code = 3}, 10s)).code == 3);
}

}  // namespace stokefs
