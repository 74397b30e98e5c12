// Serves methods to peers that have proved the key, and drops every other connection.
// A grant's holder may call only those that have a permit. Belongs to one event loop.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "core/byte_budget.h"
#include "core/loop_pool.h"
#include "core/metrics.h"
#include "transport/common/codec.h"
#include "transport/common/handshake.h"
#include "transport/fair_dispatcher.h"
#include "transport/method.h"

namespace stokefs {

// How long a gate may keep a reply, to let several go at once.
enum class ReplyUrgency : uint8_t {
  now,
  soon,  // Its caller has much else in flight.
  none,  // Its caller will send an urgent request once it waits for this one.
};

// One request, from its arrival until its reply has left. It counts against its connection's
// window for that long. Answering after the connection has gone does nothing.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  virtual ~Exchange() = default;

  // Counts memory that the reply will need against the window too.
  virtual void reserve(size_t bytes) = 0;

  [[nodiscard]] virtual const Peer& peer() const = 0;
  [[nodiscard]] virtual bool is_abandoned() const = 0;  // Its connection has gone.

  // Its connection is not closed for being idle.
  virtual void keep_connection() = 0;

  virtual void set_urgency(ReplyUrgency urgency) = 0;

  // As its Channel's.
  [[nodiscard]] virtual bool can_deliver() const = 0;

  template <class Response>
  void reply(const Result<Response>& response, const std::vector<Buffer>& payload = {},
             std::vector<Delivery> deliveries = {}) {  // NOLINT(*-value-param): it is moved.
    if (response) {
      send({.kind = kind::kReply,
            .body = encode(*response),
            .payload = payload,
            .deliveries = std::move(deliveries)});
    } else {
      refuse(response.error());
    }
  }

  void refuse(const Error& error) { send({.kind = kind::kFailure, .body = encode_error(error)}); }

 private:
  virtual void send(Message message) = 0;
};

struct RpcServerLimits {
  Duration handshake_time = 5s;
  Duration idle_time = 300s;   // Clients reconnect when they next need to.
  size_t handshakes = 512;     // Beyond this, the oldest unproven connection is dropped.
  size_t connections = 65536;  // Of which a grant gets as has_share_left() says.
  size_t window_calls = 256;   // A connection is not read while its window is full.
  size_t window_bytes = 32 * kMiB;

  // For all windows of one grant, and as much again for its requests that are still arriving.
  // 0 for an eighth of the machine's memory.
  uint64_t grant_bytes = 0;
};

// A reply leaves when the gate runs the action. It must keep their order.
using ReplyGate = std::function<void(Action send, ReplyUrgency)>;

class RpcServer {
 public:
  RpcServer(EventLoop& loop, Credential credential, RpcServerLimits limits = {});
  ~RpcServer();

  // Gives the address that was bound. For port 0, `last_port` is tried before a free one, so that
  // a restarted daemon is where its clients last saw it. It may listen on several transports.
  Result<Address> listen(Transport& transport, const Address& address, uint16_t last_port = 0);

  // handler(Request, Buffer payload, std::shared_ptr<Exchange>) replies now or later.
  template <class Request, class Response, class Handler>
  void handle(Method<Request, Response> method, Handler handler) {
    handlers_[method.kind] = [this, handler](const Message& message,
                                             const std::shared_ptr<Exchange>& exchange) {
      auto request = decode<Request>(message.body);
      if (const Result<void> admitted =
              request ? admit(message.kind, &*request, exchange->peer()) : request.error()) {
        handler(std::move(*request), message.received_payload(), exchange);
      } else {
        exchange->refuse(admitted.error());
      }
    };
  }

  // check(Request&, const Peer&) returns a Result<void>, and may narrow the request.
  template <class Request, class Response, class Check>
  void permit(Method<Request, Response> method, Check check) {
    permits_[method.kind] = [check](void* request, const Peer& peer) -> Result<void> {
      return check(*static_cast<Request*>(request), peer);
    };
  }

  // handler(const Request&) returns a Result<Response>.
  template <class Request, class Response, class Handler>
  void answer(Method<Request, Response> method, Handler handler) {
    handle(method, [handler](const Request& request, const Buffer&, const auto& exchange) {
      exchange->template reply<Response>(handler(request));
    });
  }

  // Spreads the connections that carry large payloads over these loops.
  void spread_over(LoopPool& loops) { loops_ = &loops; }

  // As Channel::lend_pages, wherever that is safe. Each reply must then own its payload.
  void lend_pages() { lends_pages_ = true; }

  // Has grants take turns, for a server whose handlers do their work at once.
  void share_fairly() { is_fair_ = true; }

  void gate_replies(ReplyGate gate) { gate_ = std::move(gate); }

  // For requests that have no handler.
  void refuse_others_with(std::function<Error()> refusal) { refusal_ = std::move(refusal); }

  void describe(Metrics& metrics) const;

  [[nodiscard]] size_t connection_count() const { return connections_.size(); }

  // What all the windows hold.
  [[nodiscard]] uint64_t open_bytes() const { return open_bytes_.used_bytes(); }

 private:
  struct Tenant;
  struct Connection;
  class OpenExchange;

  Result<void> admit(uint16_t kind, void* request, const Peer& peer) const;
  void on_accepted(std::unique_ptr<Channel> channel);
  void on_message(uint64_t number, const Message& message);
  void on_handshake(uint64_t number, Connection& connection, const Message& message);
  [[nodiscard]] bool has_scarce_place_for(const Connection& connection) const;
  bool enrol(uint64_t number, Connection& connection);
  void dispatch(const Message& message, const std::shared_ptr<Exchange>& exchange);
  void place(Connection& connection);
  void complain(const Connection& connection, const Error& reason);
  void drop(uint64_t number, const Error& reason);
  void sweep();

  Credential credential_;
  RpcServerLimits limits_;
  ByteBudget open_bytes_;
  std::unordered_map<uint16_t,
                     std::function<void(const Message&, const std::shared_ptr<Exchange>&)>>
      handlers_;
  std::unordered_map<uint16_t, std::function<Result<void>(void*, const Peer&)>> permits_;
  ReplyGate gate_;
  std::function<Error()> refusal_;
  std::map<Id, std::shared_ptr<Tenant>> tenants_;  // The grants that have connections.
  std::map<uint64_t, std::shared_ptr<Connection>> connections_;
  std::map<uint64_t, Deadline> unproven_;  // In order of arrival, with their deadlines.
  LoopPool* loops_ = nullptr;
  size_t turn_ = 0;
  size_t scarce_connections_ = 0;  // Of all grants.
  bool lends_pages_ = false;
  bool is_fair_ = false;
  uint64_t last_connection_ = 0;
  uint64_t requests_ = 0;
  uint64_t complaints_ = 0;
  Deadline next_complaint_;
  std::vector<std::unique_ptr<Listener>> listeners_;
  FairDispatcher dispatcher_;
  Timer sweep_;
};

}  // namespace stokefs
