// Answers a mount's peers. It listens only on the address from which the mount reaches the stores,
// and only once it has been asked to. Belongs to one event loop.
#pragma once

#include "client/index.h"
#include "client/peer/network.h"
#include "client/peer/protocol.h"
#include "client/peer/swarm.h"
#include "transport/rpc_server.h"

namespace stokefs::peer {

class Server {
 public:
  struct Blocks {
    std::vector<Buffer> sealed;
    wire::BlocksReplyData reply;
  };

  struct Handlers {
    std::function<void(const wire::BlocksRequestData&, Callback<Blocks>)> blocks;
    std::function<void(const Id& version, uint32_t number, Callback<SharedSegment>)> segment;
  };

  struct Limits {
    size_t connections = 0;
    uint64_t reply_bytes = 0;  // That wait to be sent.
    uint64_t rdma_bytes = 0;
  };

  Server(Network& network, const Limits& limits, Handlers handlers);

  // Gives the member that this mount is, with no cache. `done` may run inside the call.
  void listen(const Result<Address>& store, const Callback<Member>& done);

  [[nodiscard]] size_t connection_count() const { return server_.connection_count(); }
  [[nodiscard]] uint64_t reply_bytes() const { return server_.open_bytes(); }
  [[nodiscard]] uint64_t served_bytes() const { return served_bytes_; }

 private:
  template <class Request, class Response, class Handler>
  void serve(Method<Request, Response> method, Handler handler);

  void send_blocks(const wire::BlocksRequestData& request,
                   const std::shared_ptr<Exchange>& exchange);
  void send_segment(const wire::PeerSegmentRequestData& request,
                    const std::shared_ptr<Exchange>& exchange);
  template <class T>
  bool may_send(const Result<T>& answer, Exchange& exchange) const;
  Result<Member> listen_towards(const Result<Candidates>& store);
  void listen_on_rdma(const Address& bound);

  Network& network_;
  Limits limits_;
  Handlers handlers_;
  Member self_{.id = Id::random()};
  uint64_t served_bytes_ = 0;
  bool has_complained_ = false;
  Resolver resolver_;
  RpcServer server_;
  Lifetime lifetime_;
};

}  // namespace stokefs::peer
