#include "transport/rpc_server.h"

#include <algorithm>

#include "core/file.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/share.h"
#include "transport/common/common_generated.h"

namespace stokefs {
namespace {

// Keeps a flood of bad connections from flooding the log.
constexpr Duration kComplaintInterval = 1s;

constexpr uint64_t kLeastGrantBytes = 256 * kMiB;
constexpr uint64_t kBytesPerCall = 1 * kKiB;  // For its bookkeeping.

}  // namespace

struct RpcServer::Tenant {
  explicit Tenant(uint64_t bytes)
      : open_bytes(bytes),
        receiving(std::make_shared<ReceivingBudget>(static_cast<int64_t>(bytes))) {}

  void resume_some();

  size_t connections = 0;
  size_t scarce_connections = 0;
  ByteBudget open_bytes;
  std::shared_ptr<ReceivingBudget> receiving;
  std::deque<std::weak_ptr<Connection>> held_back;  // For want of open_bytes.
};

struct RpcServer::Connection : std::enable_shared_from_this<Connection> {
  Connection(std::unique_ptr<Channel> accepted, const RpcServer& server)
      : channel(std::move(accepted)),
        handshake(server.credential_.key, server.credential_.encrypts),
        limits(server.limits_),
        gate(server.gate_),
        open_bytes(server.open_bytes_, ByteBudget::kUnlimited) {}

  std::unique_ptr<Channel> channel;
  ServerHandshake handshake;
  RpcServerLimits limits;
  const ReplyGate& gate;
  std::shared_ptr<const Peer> peer;  // Once it is proven.
  std::shared_ptr<Tenant> tenant;    // None for the cluster's key.
  bool refused = false;
  bool is_surplus = false;  // Its grant has too many.
  bool is_scarce = false;   // It counts among those whose transport has room for few.
  bool is_held_back = false;
  bool is_kept = false;
  bool is_heavy = false;    // It has carried a large payload since it was last placed,
  size_t placed_among = 1;  // which was among so many loops.
  size_t open_calls = 0;
  ByteBudget open_bytes;

  void apply_window() {
    if (tenant && !tenant->open_bytes.has_room(1) && !std::exchange(is_held_back, true)) {
      tenant->held_back.push_back(weak_from_this());
    }
    channel->pause(is_held_back || open_calls >= limits.window_calls ||
                   open_bytes.used_bytes() >= limits.window_bytes);
  }
};

// Each may take one more request before it is held back again, so they are not all let go at once.
void RpcServer::Tenant::resume_some() {
  for (uint64_t expected_bytes = 1; !held_back.empty() && open_bytes.has_room(expected_bytes);
       held_back.pop_front()) {
    if (const auto connection = held_back.front().lock()) {
      connection->is_held_back = false;
      connection->apply_window();
      expected_bytes += 4 * kMiB;
    }
  }
}

class RpcServer::OpenExchange final : public Exchange {
 public:
  OpenExchange(const std::shared_ptr<Connection>& connection, const Message& request)
      : connection_(connection),
        peer_(connection->peer),
        tenant_(connection->tenant),
        call_(request.call),
        is_gated_(connection->gate && request.kind != kind::kPing),
        charge_(connection->open_bytes.charge(0)),
        tenant_charge_(tenant_ ? tenant_->open_bytes.charge(0) : ByteBudget::Charge()) {
    ++connection->open_calls;
  }

  ~OpenExchange() override {
    charge_.resize(0);
    tenant_charge_.resize(0);
    if (const auto connection = connection_.lock()) {
      --connection->open_calls;
      connection->apply_window();
    }
    if (tenant_) {
      tenant_->resume_some();
    }
  }

  void set_urgency(ReplyUrgency urgency) override { urgency_ = urgency; }

  void reserve(size_t bytes) override {
    if (const auto connection = connection_.lock()) {
      charge_.resize(bytes_ += bytes);
      tenant_charge_.resize(bytes_ + kBytesPerCall);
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
    const auto connection = connection_.lock();
    if (!connection) {
      return;
    }
    reserve(minus_or_zero(message.body.size() + message.payload_bytes(), bytes_));
    message.call = call_;
    message.until_sent = shared_from_this();
    if (!is_gated_) {
      connection->channel->send(std::move(message));
      return;
    }
    connection->gate(
        [to = connection_, message = std::move(message)]() mutable {
          if (const auto still_open = to.lock()) {
            still_open->channel->send(std::move(message));
          }
        },
        urgency_);
  }

  std::weak_ptr<Connection> connection_;
  std::shared_ptr<const Peer> peer_;
  std::shared_ptr<Tenant> tenant_;
  uint64_t call_;
  bool is_gated_;
  ReplyUrgency urgency_ = ReplyUrgency::now;
  size_t bytes_ = 0;
  ByteBudget::Charge charge_;
  ByteBudget::Charge tenant_charge_;
};

RpcServer::RpcServer(EventLoop& loop, Credential credential, RpcServerLimits limits)
    : credential_(std::move(credential)), limits_(limits), dispatcher_(loop), sweep_(loop) {
  // Strangers must not be able to use up the descriptors that real work needs.
  const uint64_t descriptors = raise_descriptor_limit();
  limits_.handshakes = std::min<size_t>(limits_.handshakes, descriptors / 8);
  limits_.connections = std::min<size_t>(limits_.connections, descriptors / 2);
  if (limits_.grant_bytes == 0) {
    limits_.grant_bytes = std::max(kLeastGrantBytes, memory_limit() / 8);
  }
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
  connections_[number] = std::make_shared<Connection>(std::move(channel), *this);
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
    connection.peer = std::make_shared<Peer>(connection.handshake.peer());
    if (!has_scarce_place_for(connection)) {
      drop(number,
           fail(Errc::busy, "its grant has its share of RDMA's memory"));  // So TCP is used.
      return;
    }
    connection.is_surplus = !enrol(number, connection);
    if (lends_pages_ && connection.handshake.peer_gives_receipts() && !credential_.encrypts &&
        connection.peer->grant.empty()) {
      connection.channel->lend_pages();
    }
  }
  connection.channel->send(std::move(*answer));
}

bool RpcServer::has_scarce_place_for(const Connection& connection) const {
  const size_t most = connection.channel->most_of_its_kind();
  const auto tenant = tenants_.find(connection.peer->grant);
  return most == 0 || tenant == tenants_.end() || tenant->second->scarce_connections == 0 ||
         has_share_left(tenant->second->scarce_connections, scarce_connections_, most);
}

// One that is refused stays among the unproven until its deadline, so that the peer learns why.
bool RpcServer::enrol(uint64_t number, Connection& connection) {
  if (const Id& grant = connection.peer->grant; !grant.empty()) {
    const auto known = tenants_.find(grant);
    if (!has_share_left(known == tenants_.end() ? 0 : known->second->connections,
                        connections_.size() - unproven_.size(), limits_.connections)) {
      return false;
    }
    connection.tenant = known != tenants_.end()
                            ? known->second
                            : tenants_[grant] = std::make_shared<Tenant>(limits_.grant_bytes);
    ++connection.tenant->connections;
    if (connection.channel->most_of_its_kind() > 0) {
      connection.is_scarce = true;
      ++connection.tenant->scarce_connections;
      ++scarce_connections_;
    }
    connection.channel->set_budget(connection.tenant->receiving);
  }
  unproven_.erase(number);
  connection.channel->set_limits(kMessageLimits);
  return true;
}

void RpcServer::on_message(uint64_t number, const Message& message) {
  const auto connection = connections_.at(number);
  if (!connection->handshake.complete()) {
    on_handshake(number, *connection, message);
    return;
  }
  requests_ += message.kind == kind::kPing ? 0 : 1;
  place(*connection);
  const auto exchange = std::make_shared<OpenExchange>(connection, message);
  exchange->reserve(message.body.size() + message.payload_bytes());
  if (message.kind == kind::kPing) {
    exchange->reply(Result(wire::EmptyData()));
  } else if (connection->is_surplus) {
    exchange->refuse(fail(Errc::unavailable, "the grant has too many connections to it"));
  } else if (is_fair_ && connection->tenant && !message.is_borrowed) {
    dispatcher_.submit(connection->peer->grant,
                       [this, message, exchange] { dispatch(message, exchange); });
  } else {
    dispatch(message, exchange);
  }
}

void RpcServer::dispatch(const Message& message, const std::shared_ptr<Exchange>& exchange) {
  if (const auto handler = handlers_.find(message.kind); handler != handlers_.end()) {
    handler->second(message, exchange);
  } else if (refusal_) {
    exchange->refuse(refusal_());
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
  const Connection& connection = *dropped.mapped();
  if (connection.is_scarce) {
    --connection.tenant->scarce_connections;
    --scarce_connections_;
  }
  if (connection.tenant && --connection.tenant->connections == 0) {
    tenants_.erase(connection.peer->grant);
  }
  if (connection.is_surplus) {
    complain(connection, fail(Errc::busy, "its grant has too many"));
  } else if (reason.code != Errc::unavailable && !connection.refused) {
    complain(connection, reason);
  }
}

void RpcServer::sweep() {
  const Deadline now = Clock::now();
  while (!unproven_.empty() && unproven_.begin()->second <= now) {
    drop(unproven_.begin()->first, fail(Errc::timed_out, "the peer did not prove the key in time"));
  }
  for (const auto& [grant, tenant] : tenants_) {
    tenant->resume_some();
  }
  std::vector<uint64_t> idle;
  for (const auto& [number, connection] : connections_) {
    const Channel& channel = *connection->channel;
    const Duration limit = connection->open_calls > 0
                               ? limits_.idle_time
                               : std::min(limits_.idle_time, channel.longest_idle_time());
    if (!connection->is_kept &&
        now - std::max(channel.last_received(), channel.last_sent()) > limit) {
      idle.push_back(number);
    }
  }
  for (const uint64_t number : idle) {
    drop(number, fail(Errc::unavailable, "the connection is idle"));
  }
  sweep_.start(limits_.handshake_time / 5, [this] { sweep(); });
}

}  // namespace stokefs
