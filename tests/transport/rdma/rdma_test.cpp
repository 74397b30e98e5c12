// Needs an RDMA device, with its address in STOKEFS_RDMA_HOST. tests/run rdma provides one.
#include "tests/support/support.h"
#include "tests/transport/subject.h"
#include "transport/rdma/queue_pair.h"
#include "transport/rdma/rdma_transport.h"

namespace stokefs {

std::unique_ptr<Transport> make_subject(EventLoop& loop) {
  return must(RdmaTransport::open(loop, {}));
}

std::string subject_host() {
  const char* host = std::getenv("STOKEFS_RDMA_HOST");
  REQUIRE(host != nullptr);
  return host != nullptr ? host : "";
}

namespace rdma {
namespace {

// One end of a bare connection.
struct End {
  void make_pair() {
    pair = must(QueuePair::create(*endpoint, kMinRingBytes, kMinRingBytes));
    must(pair->set_up());
    pair->watch([] {});
    std::ranges::fill(pair->inbox().bytes(), 0);
    std::ranges::fill(pair->outbox().bytes(), 7);
  }

  [[nodiscard]] size_t bytes_written_to() const {
    return std::ranges::count(pair->inbox().bytes(), 7);
  }

  std::unique_ptr<Endpoint> endpoint;
  std::unique_ptr<QueuePair> pair;
};

struct Bench {
  Bench() {
    must(listener->listen(must(resolve_local({subject_host(), 0}))));
    listener->on_event([this](ConnectionEvent event) {
      End& end = servers.emplace_back(End{std::move(event.visitor)});
      end.make_pair();
      must(end.endpoint->accept(memory_of(end.pair->offer())));
    });
  }

  End& connect() {
    End& end = clients.emplace_back(End{must(Endpoint::create(fabric))});
    const auto kind = std::make_shared<std::optional<ConnectionEvent::Kind>>();
    end.endpoint->on_event([kind](const ConnectionEvent& event) { *kind = event.kind; });
    const auto await = [&](ConnectionEvent::Kind wanted) {
      run_until(*loop, [&] { return *kind == wanted; });
    };
    must(end.endpoint->find_address(must(resolve_local(listener->local_address()))));
    await(ConnectionEvent::Kind::address_found);
    must(end.endpoint->find_route());
    await(ConnectionEvent::Kind::route_found);
    end.make_pair();
    must(end.endpoint->connect(memory_of(end.pair->offer())));
    await(ConnectionEvent::Kind::established);
    return end;
  }

  // Whether the peer's card took the write.
  bool write(const End& from, const Offer& to) const {
    from.pair->set_peer(to);
    must(from.pair->write(0, 100, std::nullopt));
    Result<QueuePair::Completed> completed = QueuePair::Completed();
    run_until(*loop, [&] {
      completed = from.pair->poll();
      return !completed || completed->data_writes > 0;
    });
    return static_cast<bool>(completed);
  }

  std::unique_ptr<EventLoop> loop = must(EventLoop::create());
  std::shared_ptr<Fabric> fabric = must(Fabric::open(*loop, 4 * kMiB));
  std::unique_ptr<Endpoint> listener = must(Endpoint::create(fabric));
  std::deque<End> servers;
  std::deque<End> clients;
};

}  // namespace

TEST_CASE("a peer can write into its own connection's inbox and nowhere else") {
  Bench bench;
  const End& first = bench.connect();
  const End& second = bench.connect();
  CHECK(bench.write(first, bench.servers[0].pair->offer()));
  CHECK(bench.servers[0].bytes_written_to() == 100);

  CHECK_FALSE(bench.write(first, bench.servers[1].pair->offer()));
  Offer beyond = bench.servers[1].pair->offer();
  beyond.inbox_address += beyond.inbox_bytes - 50;
  CHECK_FALSE(bench.write(second, beyond));
  CHECK(bench.servers[1].bytes_written_to() == 0);
}

TEST_CASE("connections beyond the budget are refused, and a closed one gives its memory back") {
  const auto loop = must(EventLoop::create());
  const auto server = must(RdmaTransport::open(*loop, {.memory_bytes = 2 * kMinRingBytes}));
  const auto client = make_subject(*loop);
  std::vector<std::unique_ptr<Channel>> accepted;
  const auto listener =
      must(server->listen({subject_host(), 0}, [&](std::unique_ptr<Channel> channel) {
        channel->start({.message = [](const Message&) {}, .closed = [](const Error&) {}});
        accepted.push_back(std::move(channel));
      }));
  std::vector<std::unique_ptr<Channel>> dialled;
  std::vector<Error> endings;
  const auto dial = [&] {
    dialled.push_back(client->connect(listener->address()));
    dialled.back()->start({.message = [](const Message&) {},
                           .closed = [&](const Error& error) { endings.push_back(error); }});
  };
  dial();
  run_until(*loop, [&] { return accepted.size() == 1; });
  dial();
  run_until(*loop, [&] { return endings.size() == 1; });
  CHECK(mentions(endings[0], "locked memory"));
  accepted.clear();
  run_until(*loop, [&] { return endings.size() == 2; });
  run_until(*loop, [&] {
    if (endings.size() == dialled.size()) {
      dial();  // The memory comes back a moment after the peer has been told.
    }
    return accepted.size() == 1;
  });
}

}  // namespace rdma
}  // namespace stokefs
