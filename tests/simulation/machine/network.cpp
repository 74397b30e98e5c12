#include "tests/simulation/machine/network.h"

#include <algorithm>
#include <map>

#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"
#include "tests/simulation/machine/trace.h"

namespace stokefs::simulation {
namespace {

constexpr uint32_t kFirstAddress = 0xC6120001;  // 198.18.0.1, which is reserved for tests.
constexpr Duration kRetransmissionPause = 200ms;
constexpr Duration kKeepAliveTime = 10s;

struct Network {
  std::map<uint32_t, Host*> hosts;
  std::deque<Socket> sockets;
  std::map<std::pair<uint32_t, uint16_t>, Socket*> listeners;
  std::map<std::pair<uint32_t, uint32_t>, int> cuts;
  uint16_t last_port = 20000;
};

Network network;

Duration latency_between(const Host& one, const Host& other) {
  const Duration extra = one.extra_latency + other.extra_latency;
  return any_time(20us, 500us) + Duration(any_between(0, extra.count()));
}

}  // namespace

void attach_to_network(Host& host) {
  host.address = kFirstAddress + static_cast<uint32_t>(network.hosts.size());
  network.hosts[host.address] = &host;
}

void cut_link(const Host& from, const Host& to) {
  ++network.cuts[{from.address, to.address}];
}

bool is_link_cut(const Host& from, const Host& to) {
  return network.cuts[{from.address, to.address}] > 0;
}

void mend_link(const Host& from, const Host& to) {
  --network.cuts[{from.address, to.address}];
}

Socket& Socket::open(Process& owner) {
  Socket& socket = network.sockets.emplace_back();
  socket.owner_ = &owner;
  return socket;
}

void Socket::close_all(const Process& owner, bool is_power_cut) {
  for (Socket& socket : network.sockets) {
    if (socket.owner_ != &owner) {
      continue;
    }
    socket.close();
    if (is_power_cut) {
      socket.outgoing_.clear();
      schedule(kKeepAliveTime, [&socket] { socket.transmit(Kind::reset); });
    }
  }
}

int Socket::bind(uint16_t port) {
  port_ = port == 0 ? ++network.last_port : port;
  return network.listeners.contains({address(), port_}) ? -EADDRINUSE : 0;
}

void Socket::listen() {
  is_listening_ = true;
  network.listeners[{address(), port_}] = this;
}

Socket* Socket::accept() {
  if (unaccepted_.empty()) {
    return nullptr;
  }
  Socket* first = unaccepted_.front();
  unaccepted_.pop_front();
  return first;
}

void Socket::connect(uint32_t address, uint16_t port) {
  port_ = ++network.last_port;
  remote_ = network.hosts.at(address);
  remote_port_ = port;
  transmit(Kind::open);
}

ssize_t Socket::send(std::string bytes) {
  if (error_ != 0 || is_closed_) {
    return error_ != 0 ? -error_ : -EPIPE;
  }
  if (one_in(50)) {
    bytes.erase(any_between(1, bytes.size()));
  }
  const auto size = static_cast<ssize_t>(bytes.size());
  add_to_digest(size);
  if (owner_->host->garbles && remote_->has_peers && one_in(3)) {
    count("messages that a peer garbled");
    any_of(bytes) ^= 1;
  }
  if (!(owner_->host->breaks_connections || remote_->breaks_connections) || !one_in(12)) {
    transmit(Kind::data, std::move(bytes));
    return size;
  }
  if (one_in(2)) {
    count("messages lost with their connection");
  } else {
    count("messages that outlived their connection");
    transmit(Kind::data, std::move(bytes), any_time(1ms, 8s));
  }
  transmit(Kind::reset);
  fail(ECONNRESET);
  return size;
}

ssize_t Socket::receive(MutableBytes into) {
  if (error_ != 0) {
    return -error_;
  }
  if (incoming_.empty()) {
    return has_peer_closed_ || is_closed_ ? 0 : -EAGAIN;
  }
  const size_t size = incoming_.copy(reinterpret_cast<char*>(into.data()), into.size(), consumed_);
  consumed_ += size;
  if (consumed_ == incoming_.size()) {
    std::string().swap(incoming_);
    consumed_ = 0;
  }
  return static_cast<ssize_t>(size);
}

void Socket::close() {
  if (std::exchange(is_closed_, true)) {
    return;
  }
  if (is_listening_) {
    network.listeners.erase({address(), port_});
    std::ranges::for_each(unaccepted_, &Socket::close);
  }
  std::string().swap(incoming_);
  transmit(Kind::end);
  wake_all(watcher_);
}

bool Socket::is_readable() const {
  return !incoming_.empty() || !unaccepted_.empty() || has_peer_closed_ || is_closed_ ||
         error_ != 0;
}

bool Socket::is_writable() const {
  return is_connected_ || is_closed_ || error_ != 0;
}

void Socket::transmit(Kind kind, std::string bytes, Duration delay) {
  if (remote_ == nullptr) {
    return;
  }
  if (Host& host = *owner_->host; host.sent_bytes_per_s > 0) {
    host.sending_until = std::max(host.sending_until, now()) +
                         Duration(Duration(1s).count() * bytes.size() / host.sent_bytes_per_s);
    delay += host.sending_until - now();
  }
  delay += latency_between(*owner_->host, *remote_);
  outgoing_.push_back({kind, now() + delay, std::move(bytes)});
  if (!std::exchange(is_delivering_, true)) {
    schedule(delay, [this] { deliver(); });
  }
}

void Socket::deliver() {
  for (; !outgoing_.empty(); outgoing_.pop_front()) {
    const Packet& packet = outgoing_.front();
    const bool is_cut = network.cuts[{address(), remote_->address}] > 0;
    if (is_cut || packet.due > now()) {
      schedule(is_cut ? kRetransmissionPause : packet.due - now(), [this] { deliver(); });
      return;
    }
    if (packet.kind == Kind::open) {
      reach_listener();
    } else if (peer_ != nullptr) {
      peer_->take(packet);
    }
  }
  is_delivering_ = false;
}

void Socket::reach_listener() {
  const auto found = network.listeners.find({remote_->address, remote_port_});
  if (found == network.listeners.end()) {
    fail(ECONNREFUSED);
    return;
  }
  Socket& listener = *found->second;
  peer_ = &open(*listener.owner_);
  peer_->peer_ = this;
  peer_->port_ = remote_port_;
  peer_->remote_ = owner_->host;
  peer_->remote_port_ = port_;
  peer_->is_connected_ = true;
  peer_->transmit(Kind::accept);
  listener.unaccepted_.push_back(peer_);
  wake_all(listener.watcher_);
}

void Socket::take(const Packet& packet) {
  if (is_closed_) {
    if (packet.kind == Kind::data) {
      transmit(Kind::reset);
    }
    return;
  }
  is_connected_ = true;
  has_peer_closed_ |= packet.kind == Kind::end;
  incoming_ += packet.bytes;
  if (packet.kind == Kind::reset) {
    fail(ECONNRESET);
  }
  wake_all(watcher_);
}

void Socket::fail(int error) {
  error_ = error;
  wake_all(watcher_);
}

}  // namespace stokefs::simulation
