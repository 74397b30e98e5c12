// What only TCP's channels do: move to other loops, and lend pages.
#include <csignal>

#include "core/loop_thread.h"
#include "tests/support/support.h"
#include "transport/tcp/tcp_transport.h"

namespace stokefs {
namespace {

constexpr uint16_t kReplyKind = 4;

struct ChannelPair {
  ChannelPair() {
    listener = must(transport.listen({"127.0.0.1", 0}, [this](std::unique_ptr<Channel> accepted) {
      server = std::move(accepted);
    }));
    client = transport.connect(listener->address());
    run_until(*loop, [this] { return server != nullptr; });
    server->start({.message = [](const Message&) {}, .closed = [](const Error&) {}});
    client->start({.message = [this](Message message) { got.push_back(std::move(message)); },
                   .closed = [this](const Error&) { is_closed = true; }});
    client->set_limits(kMessageLimits);
  }

  void send(uint64_t number, size_t bytes, std::shared_ptr<void> until_sent = nullptr) const {
    server->send({.kind = kReplyKind,
                  .call = number,
                  .payload = {Buffer::copy_of(bytes_of(pattern(bytes, number)))},
                  .until_sent = std::move(until_sent)});
  }

  [[nodiscard]] bool has_all_in_order(size_t bytes) const {
    return std::ranges::all_of(got, [&, number = uint64_t{0}](const Message& each) mutable {
      const uint64_t expected = number++;
      return each.kind == kReplyKind && each.call == expected &&
             text_of(each.payload.at(0).bytes()) == pattern(bytes, expected);
    });
  }

  std::unique_ptr<EventLoop> loop = must(EventLoop::create());
  std::unique_ptr<EventLoop> other_loop = must(EventLoop::create_epoll());
  LoopThread other_thread{*other_loop};
  TcpTransport transport{*loop};
  std::unique_ptr<Listener> listener;
  std::unique_ptr<Channel> server;
  std::unique_ptr<Channel> client;
  std::vector<Message> got;
  bool is_closed = false;
};

}  // namespace

TEST_CASE("channels that move in mid-stream lose nothing, and hold back while paused") {
  ChannelPair pair;
  const auto held = std::make_shared<char>();
  for (uint64_t number = 0; number < 60; ++number) {
    pair.send(number, kMiB, held);
  }
  run_until(*pair.loop, [&] { return pair.got.size() >= 2; });
  pair.server->move_to(*pair.other_loop);
  pair.client->move_to(*pair.other_loop);
  pair.client->pause(true);
  const size_t before = pair.got.size();
  pair.loop->run_for(200ms);
  CHECK(pair.got.size() == before);
  CHECK(held.use_count() > 1);  // The sender has been made to wait.
  pair.client->pause(false);
  run_until(*pair.loop, [&] { return pair.got.size() == 60 && held.use_count() == 1; });
  CHECK(pair.has_all_in_order(kMiB));
  pair.server.reset();
  run_until(*pair.loop, [&] { return pair.is_closed; });
}

TEST_CASE("lent pages keep their bytes until they are read, even if the sender has closed") {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  ChannelPair pair;
  const bool closes = GENERATE(false, true);
  const size_t bytes = 256 * kKiB;
  const auto held = std::make_shared<char>();
  pair.server->lend_pages();
  pair.client->pause(true);
  pair.send(0, bytes, held);
  run_until(*pair.loop, [&] { return held.use_count() == 1; });
  if (closes) {
    pair.server.reset();
  }
  pair.loop->run_for(50ms);
  std::vector<Buffer> next_users;
  for (int i = 0; i < 16; ++i) {
    std::ranges::fill(next_users.emplace_back(bytes).bytes(), 0xFF);
  }
  pair.client->pause(false);
  run_until(*pair.loop, [&] { return pair.got.size() == 1; });
  CHECK(pair.has_all_in_order(bytes));
}

}  // namespace stokefs
