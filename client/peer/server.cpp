#include "client/peer/server.h"

#include "core/log.h"

namespace stokefs::peer {
namespace {

constexpr Duration kPeerIdleTime = 10s;  // A peer that has stopped holds its replies until then.

}  // namespace

template <class Request, class Response, class Handler>
void Server::serve(Method<Request, Response> method, Handler handler) {
  server_.handle(method, [this, handler](const Request& request, const Buffer&,
                                         const std::shared_ptr<Exchange>& exchange) {
    if (request.member == self_.id) {
      handler(request, exchange);
    } else {
      exchange->refuse(fail(Errc::not_found, "another mount has taken its address"));
    }
  });
}

Server::Server(Network& network, const Limits& limits, Handlers handlers)
    : network_(network),
      limits_(limits),
      handlers_(std::move(handlers)),
      resolver_(network.transports.loop()),
      server_(network.transports.loop(), network.credential,
              {.idle_time = kPeerIdleTime,
               .connections = limits.connections,
               .window_calls = kMaxOpenCalls + 1}) {
  server_.spread_over(network.transports.loops());
  serve(kPing,
        [](const auto&, const auto& exchange) { exchange->reply(Result(wire::EmptyData())); });
  serve(kGetBlocks, std::bind_front(&Server::send_blocks, this));
  serve(kGetSegment, std::bind_front(&Server::send_segment, this));
}

// Whatever has gone wrong here, the peer's remedy is to ask a server.
template <class T>
bool Server::may_send(const Result<T>& answer, Exchange& exchange) const {
  if (answer && reply_bytes() <= limits_.reply_bytes) {
    return true;
  }
  exchange.refuse({Errc::busy, answer ? "it has too much to send" : answer.error().message});
  return false;
}

void Server::send_blocks(const wire::BlocksRequestData& request,
                         const std::shared_ptr<Exchange>& exchange) {
  if (request.blob.empty() || request.count == 0 ||
      uint64_t{request.first} + request.count > kMaxBlobBytes / kBlockBytes) {
    exchange->refuse(fail(Errc::invalid, "no blob has such blocks"));
    return;
  }
  handlers_.blocks(request, lifetime_.guard([this, exchange, bytes = request.count * kBlockBytes](
                                                const Result<Blocks>& blocks) {
    if (may_send(blocks, *exchange)) {
      served_bytes_ += bytes;
      exchange->reply(Result(blocks->reply), blocks->sealed);
    }
  }));
}

void Server::send_segment(const wire::PeerSegmentRequestData& request,
                          const std::shared_ptr<Exchange>& exchange) {
  handlers_.segment(request.version, request.number,
                    lifetime_.guard([this, exchange](const Result<SharedSegment>& placed) {
                      if (!may_send(placed, *exchange)) {
                        return;
                      }
                      wire::PlacementsData placements;
                      for (const Holders& holders : (*placed)->holders) {
                        placements.blobs.push_back({.stores = *holders});
                      }
                      exchange->reply(Result(placements), {(*placed)->segment.bytes()});
                    }));
}

void Server::listen(const Result<Address>& store, const Callback<Member>& done) {
  if (!self_.address.empty()) {
    done(self_);
    return;
  }
  if (!store) {
    done(store.error());
    return;
  }
  resolver_.resolve(*store, lifetime_.guard([this, done](const Result<Candidates>& candidates) {
    const Result<Member> self = self_.address.empty() ? listen_towards(candidates) : self_;
    if (!self && !std::exchange(has_complained_, true)) {
      log::warning("doing without peers for now: {}", self.error().message);
    }
    done(self);
  }));
}

Result<Member> Server::listen_towards(const Result<Candidates>& store) {
  const std::string host = TRY(local_host_towards(TRY(Result(store)).front()));
  const Address bound = TRY(server_.listen(network_.transports.tcp(), {.host = host}));
  self_.address = bound.text();
  if (network_.transports.choice() != TransportChoice::tcp && !bound.is_loopback() &&
      check_rdma()) {
    listen_on_rdma(bound);
  }
  return self_;
}

void Server::listen_on_rdma(const Address& bound) {
  Transports& transports = network_.transports;
  auto rdma = RdmaTransport::open(
      transports.loop(),
      {.memory_bytes = limits_.rdma_bytes, .spared_bytes = transports.options().rdma.memory_bytes});
  const auto address = rdma ? server_.listen(**rdma, {.host = bound.host}) : rdma.error();
  if (!address) {
    log::info("peers cannot use RDMA: {}", address.error().message);
    return;
  }
  network_.rdma = std::move(*rdma);
  self_.rdma_port = address->port;
}

}  // namespace stokefs::peer
