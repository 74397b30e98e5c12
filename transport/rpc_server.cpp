#include "transport/rpc_server.h"

#include <algorithm>

#include "core/file.h"
#include "core/log.h"

namespace stokefs {
namespace {

// Keeps a flood of bad connections from flooding the log.
constexpr Duration kComplaintInterval = 1s;

}  // namespace

struct RpcServer::Connection {
  std::unique_ptr<Channel> channel;
  ServerHandshake handshake;
  RpcServerLimits limits;
  const ByteBudget& all_open_bytes;
  std::shared_ptr<const Peer> peer;  // Once it is proven.
  bool refused = false;
  bool is_kept = false;
  bool is_heavy = false;    // It has carried a large payload since it was last placed,
  size_t placed_among = 1;  // which was among so many loops.
  size_t open_calls = 0;
  ByteBudget open_bytes{all_open_bytes, ByteBudget::kUnlimited};

  void apply_window() const {
    channel->pause(open_calls >= limits.window_calls ||
                   open_bytes.used_bytes() >= limits.window_bytes);
  }
};

class RpcServer::OpenExchange final : public Exchange {
 public:
  OpenExchange(const std::shared_ptr<Connection>& connection, uint64_t call)
      : connection_(connection),
        peer_(connection->peer),
        call_(call),
        charge_(connection->open_bytes.charge(0)) {
    ++connection->open_calls;
  }

  ~OpenExchange() override {
    if (const auto connection = connection_.lock()) {
      --connection->open_calls;
      charge_.resize(0);
      connection->apply_window();
    }
  }

  void reserve(size_t bytes) override {
    if (const auto connection = connection_.lock()) {
      charge_.resize(bytes_ += bytes);
      connection->is_heavy |= bytes >= kLeastSharedBytes;
      connection->apply_window();
    }
  }

  [[nodiscard]] const Peer& peer() const override { return *peer_; }

  [[nodiscard]] bool is_abandoned() const override { return connection_.expired(); }

  void keep_connection() override {
    if (const auto connection = connection_.lock()) {
      connection->is_kept = true;
    }
  }

  [[nodiscard]] bool can_deliver() const override {
    const auto connection = connection_.lock();
    return connection && connection->channel->can_deliver();
  }

 private:
  void send(Message message) override {
    if (const auto connection = connection_.lock()) {
      reserve(minus_or_zero(message.body.size() + message.payload_bytes(), bytes_));
      message.call = call_;
      message.until_sent = shared_from_this();
      connection->channel->send(std::move(message));
    }
  }

  std::weak_ptr<Connection> connection_;
  std::shared_ptr<const Peer> peer_;
  uint64_t call_;
  size_t bytes_ = 0;
  ByteBudget::Charge charge_;
};

RpcServer::RpcServer(EventLoop& loop, Credential credential, RpcServerLimits limits)
    : credential_(std::move(credential)), limits_(limits), sweep_(loop) {
  // Strangers must not be able to use up the descriptors that real work needs.
  const uint64_t descriptors = raise_descriptor_limit();
  limits_.handshakes = std::min<size_t>(limits_.handshakes, descriptors / 8);
  limits_.connections = std::min<size_t>(limits_.connections, descriptors / 2);
}

RpcServer::~RpcServer() = default;

Result<Address> RpcServer::listen(Transport& transport, const Address& address,
                                  uint16_t last_port) {
  const auto accepted = [this](std::unique_ptr<Channel> channel) {
    on_accepted(std::move(channel));
  };
  auto listener = transport.listen(
      {.host = address.host, .port = address.port == 0 ? last_port : address.port}, accepted);
  if (!listener && address.port == 0) {
    listener = transport.listen(address, accepted);
  }
  listeners_.push_back(TRY(std::move(listener)));
  sweep();
  return listeners_.back()->address();
}

void RpcServer::on_accepted(std::unique_ptr<Channel> channel) {
  if (unproven_.size() >= limits_.handshakes || connections_.size() >= limits_.connections) {
    if (unproven_.empty()) {
      return;
    }
    drop(unproven_.begin()->first, fail(Errc::denied, "too many connections are waiting"));
  }
  const uint64_t number = ++last_connection_;
  if (credential_.encrypts) {
    channel->encrypt(credential_, Side::server);
  }
  channel->start({.message = [this, number](const Message& got) { on_message(number, got); },
                  .closed = [this, number](const Error& error) { drop(number, error); }});
  connections_[number] = std::make_shared<Connection>(
      std::move(channel), ServerHandshake(credential_.key, credential_.encrypts), limits_,
      open_bytes_);
  unproven_[number] = Clock::now() + limits_.handshake_time;
}

void RpcServer::on_handshake(uint64_t number, Connection& connection, const Message& message) {
  if (connection.refused) {
    drop(number, fail(Errc::denied, "the peer went on after a refusal"));
    return;
  }
  auto answer = connection.handshake.accept(message);
  if (!answer) {
    // The connection stays until its deadline, so that the peer learns why.
    connection.refused = true;
    connection.channel->send({.kind = kind::kFailure, .body = encode_error(answer.error())});
    complain(connection, answer.error());
    return;
  }
  if (connection.handshake.complete()) {
    unproven_.erase(number);
    connection.peer = std::make_shared<Peer>(connection.handshake.peer());
    connection.channel->set_limits(kMessageLimits);
    if (lends_pages_ && connection.handshake.peer_gives_receipts() && !credential_.encrypts &&
        connection.peer->grant.empty()) {
      connection.channel->lend_pages();
    }
  }
  connection.channel->send(std::move(*answer));
}

void RpcServer::on_message(uint64_t number, const Message& message) {
  const auto connection = connections_.at(number);
  if (!connection->handshake.complete()) {
    on_handshake(number, *connection, message);
    return;
  }
  ++requests_;
  place(*connection);
  const auto exchange = std::make_shared<OpenExchange>(connection, message.call);
  exchange->reserve(message.body.size() + message.payload_bytes());
  if (const auto handler = handlers_.find(message.kind); handler != handlers_.end()) {
    handler->second(message, exchange);
  } else {
    exchange->refuse(fail(Errc::unsupported,
                          "the server does not know request {}: it is another kind of server, or "
                          "an older release",
                          message.kind));
  }
}

// One that stays on this loop draws again when the number of loops has changed.
void RpcServer::place(Connection& connection) {
  if (loops_ == nullptr || !std::exchange(connection.is_heavy, false)) {
    return;
  }
  size_t turn = turn_;
  const size_t number = loops_->next(turn);
  if (std::exchange(connection.placed_among, loops_->size()) != loops_->size()) {
    turn_ = turn;
    connection.channel->move_to(loops_->loop(number));
  }
}

Result<void> RpcServer::admit(uint16_t kind, void* request, const Peer& peer) const {
  if (peer.has_expired()) {
    return fail(Errc::denied, "the grant has expired.\nAsk the cluster's owner for a new one.");
  }
  if (peer.grant.empty()) {
    return {};
  }
  const auto permit = permits_.find(kind);
  if (permit == permits_.end()) {
    return fail(
        Errc::denied,
        "no grant allows that.\nIt takes the cluster.toml that the metadata service wrote.");
  }
  return permit->second(request, peer);
}

void RpcServer::describe(Metrics& metrics) const {
  metrics.gauge("rpc_connections", "Open connections from clients", connections_.size());
  metrics.counter("rpc_requests_total", "Requests received", requests_);
  metrics.counter("rpc_refused_connections_total",
                  "Connections dropped for a wrong key or malformed bytes", complaints_);
}

void RpcServer::complain(const Connection& connection, const Error& reason) {
  ++complaints_;
  if (const Deadline now = Clock::now(); now >= next_complaint_) {
    next_complaint_ = now + kComplaintInterval;
    log::warning("dropping the connection from {}: {}", connection.channel->remote(),
                 reason.message);
  }
}

void RpcServer::drop(uint64_t number, const Error& reason) {
  unproven_.erase(number);
  const auto dropped = connections_.extract(number);
  if (reason.code != Errc::unavailable && !dropped.mapped()->refused) {
    complain(*dropped.mapped(), reason);
  }
}

void RpcServer::sweep() {
  const Deadline now = Clock::now();
  while (!unproven_.empty() && unproven_.begin()->second <= now) {
    drop(unproven_.begin()->first, fail(Errc::timed_out, "the peer did not prove the key in time"));
  }
  std::vector<uint64_t> idle;
  for (const auto& [number, connection] : connections_) {
    const Channel& channel = *connection->channel;
    if (!connection->is_kept &&
        now - std::max(channel.last_received(), channel.last_sent()) > limits_.idle_time) {
      idle.push_back(number);
    }
  }
  for (const uint64_t number : idle) {
    drop(number, fail(Errc::unavailable, "the connection is idle"));
  }
  sweep_.start(limits_.handshake_time / 5, [this] { sweep(); });
}

}  // namespace stokefs
