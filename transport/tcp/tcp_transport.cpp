#include "transport/tcp/tcp_transport.h"

#include <netinet/in.h>

#include <system_error>

#include "transport/tcp/congestion.h"
#include "transport/tcp/tcp_channel.h"

namespace stokefs {
namespace {

constexpr int kBacklog = 4096;
constexpr int kAcceptsPerWake = 64;
constexpr Duration kAcceptPause = 50ms;  // When the process is out of descriptors.
constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

// Tries the candidates in turn.
void connect_to(EventLoop& loop, TcpChannel& channel, Candidates candidates) {
  SocketAddress target = candidates.front();
  candidates.erase(candidates.begin());
  auto socket =
      std::make_shared<Fd>(::socket(target.storage.ss_family, SOCK_STREAM | kSocketFlags, 0));
  const auto finish = [&loop, &channel, socket, candidates](int cause) {
    if (cause == 0) {
      channel.attach(socket);
    } else if (candidates.empty()) {
      channel.attach(Error{Errc::unavailable, std::generic_category().message(cause)});
    } else {
      connect_to(loop, channel, candidates);
    }
  };
  if (*socket) {
    avoid_pacing(socket->get());
  }
  if (!*socket ||
      (::connect(socket->get(), target.get(), target.length) != 0 && errno != EINPROGRESS)) {
    finish(errno);
    return;
  }
  loop.when_ready(socket->get(), Direction::out, channel.lifetime().guard([=](int) {
    int cause = 0;
    socklen_t length = sizeof(cause);
    getsockopt(socket->get(), SOL_SOCKET, SO_ERROR, &cause, &length);
    finish(cause);
  }));
}

class TcpListener final : public Listener {
 public:
  TcpListener(EventLoop& loop, Fd socket, Transport::Accepted accepted)
      : loop_(loop),
        socket_(std::make_shared<Fd>(std::move(socket))),
        accepted_(std::move(accepted)),
        pause_(loop) {
    watch();
  }

  ~TcpListener() override { shutdown(socket_->get(), SHUT_RDWR); }

  [[nodiscard]] Address address() const override { return bound_address(*socket_); }

 private:
  void watch() {
    loop_.when_ready(socket_->get(), Direction::in,
                     lifetime_.guard([this, held = socket_](int) { accept_waiting(); }));
  }

  void accept_waiting() {
    for (int i = 0; i < kAcceptsPerWake; ++i) {
      SocketAddress remote;
      Fd socket(accept4(socket_->get(), remote.get(), &remote.length, kSocketFlags));
      if (!socket && (errno == EAGAIN || errno == ECONNABORTED)) {
        break;
      }
      if (!socket) {
        pause_.start(kAcceptPause, [this] { watch(); });
        return;
      }
      auto channel = std::make_unique<TcpChannel>(loop_, remote.numeric().text());
      channel->attach(std::make_shared<Fd>(std::move(socket)));
      accepted_(std::move(channel));
    }
    watch();
  }

  EventLoop& loop_;
  std::shared_ptr<Fd> socket_;
  Transport::Accepted accepted_;
  Timer pause_;
  Lifetime lifetime_;
};

}  // namespace

Result<Fd> open_listening_socket(const Address& address, std::string_view option) {
  const std::string context = "cannot listen on " + address.text();
  auto local = resolve_local(address);
  if (!local) {
    return local.error().within(context);
  }
  Fd socket(::socket(local->storage.ss_family, SOCK_STREAM | kSocketFlags, 0));
  const int on = 1;
  if (!socket || setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      bind(socket.get(), local->get(), local->length) != 0 ||
      ::listen(socket.get(), kBacklog) != 0) {
    return os_error(errno, context)
        .with_remedy(fmt::format("Choose another {}; port 0 picks a free one.", option));
  }
  avoid_pacing(socket.get());
  return socket;
}

Address bound_address(const Fd& socket) {
  SocketAddress bound;
  getsockname(socket.get(), bound.get(), &bound.length);
  return bound.numeric();
}

Result<std::unique_ptr<Listener>> TcpTransport::listen(const Address& address, Accepted accepted) {
  Fd socket = TRY(open_listening_socket(address, "--listen"));
  return {std::make_unique<TcpListener>(loop_, std::move(socket), std::move(accepted))};
}

std::unique_ptr<Channel> TcpTransport::connect(const Address& address) {
  auto channel = std::make_unique<TcpChannel>(loop_, address.text());
  resolver_.resolve(address, channel->lifetime().guard([&loop = loop_, target = channel.get()](
                                                           const Result<Candidates>& candidates) {
    if (candidates) {
      connect_to(loop, *target, *candidates);
    } else {
      target->attach(candidates.error());
    }
  }));
  return channel;
}

}  // namespace stokefs
