#include "transport/tcp/tcp_channel.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <deque>
#include <system_error>

#include "transport/common/frame.h"
#include "transport/common/tls.h"

namespace stokefs {
namespace {

constexpr size_t kMaxPartsPerSend = 512;
constexpr Duration kShortRoundTrip = 5ms;

Error lost(int outcome) {
  return {Errc::unavailable,
          outcome == 0 ? "the connection was closed" : std::generic_category().message(-outcome)};
}

// BBR spaces packets out by timers. On a short path that gains nothing, and costs a fifth of the
// CPU time of a read. Any other choice of the machine's stands. Reno is open to every user.
void avoid_pacing(int socket) {
  std::array<char, 16> name{};
  socklen_t name_bytes = name.size() - 1;
  tcp_info path{};
  socklen_t path_bytes = sizeof(path);
  if (getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name.data(), &name_bytes) != 0 ||
      !std::string_view(name.data()).starts_with("bbr") ||
      getsockopt(socket, IPPROTO_TCP, TCP_INFO, &path, &path_bytes) != 0 ||
      path.tcpi_rtt * 1us > kShortRoundTrip) {
    return;
  }
  for (const std::string_view other : {"cubic", "reno"}) {
    if (setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, other.data(),
                   static_cast<socklen_t>(other.size())) == 0) {
      return;
    }
  }
}

}  // namespace

struct TcpChannel::Stream : std::enable_shared_from_this<Stream> {
  struct Outgoing {
    std::string prefix;
    Message message;
    size_t size = 0;

    // Visits its parts, without the first `skip` bytes.
    template <class Visit>
    void each_part(size_t skip, const Visit& visit) const {
      const auto offer = [&](Bytes bytes) {
        if (skip < bytes.size()) {
          visit(bytes.subspan(skip));
        }
        skip = minus_or_zero(skip, bytes.size());
      };
      offer(bytes_of(prefix));
      for (const Buffer& part : message.payload) {
        offer(part.bytes());
      }
    }
  };

  explicit Stream(EventLoop& event_loop) : loop(event_loop) {}

  void close() {
    closed = true;
    if (socket) {
      shutdown(socket->get(), SHUT_RDWR);
    }
  }

  void fail(const Error& error) {
    if (!closed) {
      close();
      handlers.closed(error);
    }
  }

  // Delivers whole messages, then waits for more bytes.
  void pump() {
    while (!closed && !paused) {
      auto next = reader.next();
      if (!next) {
        if (next.error().code == Errc::unsupported && outbox.empty() && !tls) {
          // Any frame tells a peer of another protocol version which one this is.
          say_last(bytes_of(frame_prefix({})));
        }
        fail(next.error());
      } else if (auto& message = *next) {
        handlers.message(std::move(*message));
      } else if (!tls || !decrypt()) {
        receive();
        return;
      }
    }
    pumping = false;
  }

  void say_last(Bytes bytes) const {
    if (!sending) {
      ::send(socket->get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }
  }

  // False if it needs more from the network.
  bool decrypt() {
    const Result<size_t> count = tls->read(reader.space());
    if (count && *count > 0) {
      reader.filled(*count);
      return true;
    }
    if (count) {
      flush();  // The handshake may have an answer, or may have held up the outbox.
      return false;
    }
    say_last(bytes_of(tls->last_words()));
    fail(count.error());
    return true;
  }

  void receive() {
    loop.receive(socket->get(), tls ? tls->space() : reader.space(),
                 [self = shared_from_this()](int count) { self->received(count); });
  }

  void received(int count) {
    if (count <= 0) {
      Error error = lost(count);
      error.message += tls && !tls->is_established() ? " before it was encrypted" : "";
      fail(error);
      return;
    }
    last_received = Clock::now();
    tls ? tls->filled(count) : reader.filled(count);
    pump();
  }

  void resume() {
    if (socket && handlers.message && !paused && !closed && !std::exchange(pumping, true)) {
      loop.post([self = shared_from_this()] { self->pump(); });
    }
  }

  void drop_sent() {
    while (!outbox.empty() && front_sent >= outbox.front().size) {
      front_sent -= outbox.front().size;
      outbox.pop_front();
    }
  }

  void encrypt_outbox() {
    for (bool has_room = true; has_room && !outbox.empty(); drop_sent()) {
      outbox.front().each_part(front_sent, [&](Bytes rest) {
        while (has_room && !rest.empty()) {
          const size_t count = tls->write(rest);
          has_room = count > 0;
          front_sent += count;
          rest = rest.subspan(count);
        }
      });
    }
  }

  // Sends everything that is queued with one call.
  void flush() {
    if (!socket || closed || sending) {
      return;
    }
    parts.clear();
    const auto add = [&](Bytes bytes) {
      if (!bytes.empty() && parts.size() < kMaxPartsPerSend) {
        parts.push_back({const_cast<uint8_t*>(bytes.data()), bytes.size()});
      }
    };
    if (tls) {
      encrypt_outbox();
      add(tls->output());
    }
    for (size_t i = 0; !tls && i < outbox.size() && parts.size() < kMaxPartsPerSend; ++i) {
      outbox[i].each_part(i == 0 ? front_sent : 0, add);
    }
    if (parts.empty()) {
      return;
    }
    header = {.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    sending = true;
    loop.send(socket->get(), header, [self = shared_from_this()](int count) { self->sent(count); });
  }

  void sent(int count) {
    if (count <= 0) {
      fail(lost(count));
      return;
    }
    last_sent = Clock::now();
    if (tls) {
      tls->sent(count);
    } else {
      front_sent += count;
      drop_sent();
    }
    sending = false;
    flush();
  }

  EventLoop& loop;
  std::shared_ptr<Fd> socket;
  std::unique_ptr<Tls> tls;  // Null if it is not encrypted.
  Handlers handlers;
  bool closed = false;
  Deadline last_received = Clock::now();
  Deadline last_sent = last_received;

  FrameReader reader;
  bool paused = false;
  bool pumping = false;

  std::deque<Outgoing> outbox;
  size_t front_sent = 0;
  std::vector<iovec> parts;
  msghdr header{};
  bool sending = false;
};

TcpChannel::TcpChannel(EventLoop& loop, std::string remote)
    : stream_(std::make_shared<Stream>(loop)), remote_(std::move(remote)) {}

TcpChannel::~TcpChannel() {
  stream_->close();
}

void TcpChannel::attach(Result<std::shared_ptr<Fd>> socket) {
  const auto stream = stream_;  // The handler may destroy this channel.
  if (!socket) {
    stream->fail({Errc::unavailable, socket.error().message});
    return;
  }
  stream->socket = *socket;
  const int on = 1;
  setsockopt(stream->socket->get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  // So that a host that is gone can be told from a process that is stopped, within two minutes.
  const int probe_interval_s = 10;
  setsockopt(stream->socket->get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
  for (const int option : {TCP_KEEPIDLE, TCP_KEEPINTVL}) {
    setsockopt(stream->socket->get(), IPPROTO_TCP, option, &probe_interval_s, sizeof(int));
  }
  avoid_pacing(stream->socket->get());
  stream->resume();
  stream->flush();
}

void TcpChannel::encrypt(const Credential& credential, Side side) {
  stream_->tls = std::make_unique<Tls>(credential, side);
}

void TcpChannel::start(Handlers handlers) {
  stream_->handlers = std::move(handlers);
  stream_->resume();
}

void TcpChannel::set_limits(MessageLimits limits) {
  stream_->reader.set_limits(limits);
}

void TcpChannel::send(Message message) {
  std::string prefix = frame_prefix(message);
  const size_t size = prefix.size() + message.payload_bytes();
  stream_->outbox.push_back({std::move(prefix), std::move(message), size});
  stream_->flush();
}

void TcpChannel::pause(bool paused) {
  stream_->paused = paused;
  stream_->resume();
}

Deadline TcpChannel::last_received() const {
  return stream_->last_received;
}

Deadline TcpChannel::last_sent() const {
  return stream_->last_sent;
}

}  // namespace stokefs
