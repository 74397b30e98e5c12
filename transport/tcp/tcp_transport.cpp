#include "transport/tcp/tcp_transport.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "core/text.h"
#include "transport/tcp/tcp_channel.h"

namespace stokefs {
namespace {

constexpr int kBacklog = 4096;
constexpr int kAcceptsPerWake = 64;
constexpr Duration kAcceptPause = 50ms;  // When the process is out of descriptors.
constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof(storage);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  Address numeric() {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    getnameinfo(get(), length, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
    return {.host = host.data(), .port = parse_number<uint16_t>(port.data()).value_or(0)};
  }
};

using Candidates = std::vector<SocketAddress>;

// IPv4 first, as daemons listen on the first address of a name.
Result<Candidates> resolve(const Address& address, int flags) {
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int outcome =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &first);
  if (outcome != 0) {
    return fail(Errc::invalid, "cannot find the host {}: {}", quote(address.host),
                gai_strerror(outcome));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  Candidates found;
  ptrdiff_t ipv4_count = 0;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    SocketAddress& added =
        *found.emplace(each->ai_family == AF_INET ? found.begin() + ipv4_count++ : found.end());
    added.length = each->ai_addrlen;
    std::memcpy(added.get(), each->ai_addr, each->ai_addrlen);
  }
  return found;
}

// The address of the interface with this name, IPv4 if it has one; else the name itself.
std::string interface_address(const std::string& name) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) {
    return name;
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
      if (each->ifa_name == name && each->ifa_addr != nullptr &&
          each->ifa_addr->sa_family == family) {
        SocketAddress found;
        found.length = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
        std::memcpy(found.get(), each->ifa_addr, found.length);
        return found.numeric().host;
      }
    }
  }
  return name;
}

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

  [[nodiscard]] Address address() const override {
    SocketAddress bound;
    getsockname(socket_->get(), bound.get(), &bound.length);
    return bound.numeric();
  }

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

Result<std::unique_ptr<Listener>> TcpTransport::listen(const Address& address, Accepted accepted) {
  const std::string context = "cannot listen on " + address.text();
  auto candidates = resolve({.host = interface_address(address.host), .port = address.port}, 0);
  if (!candidates) {
    return candidates.error().within(context);
  }
  SocketAddress& local = candidates->front();
  Fd socket(::socket(local.storage.ss_family, SOCK_STREAM | kSocketFlags, 0));
  const int on = 1;
  if (!socket || setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      bind(socket.get(), local.get(), local.length) != 0 || ::listen(socket.get(), kBacklog) != 0) {
    return os_error(errno, context)
        .with_remedy("Choose another --listen; port 0 picks a free one.");
  }
  return {std::make_unique<TcpListener>(loop_, std::move(socket), std::move(accepted))};
}

std::unique_ptr<Channel> TcpTransport::connect(const Address& address) {
  auto channel = std::make_unique<TcpChannel>(loop_, address.text());
  auto resolved = channel->lifetime().guard(
      [this, target = channel.get()](const Result<Candidates>& candidates) {
        if (candidates) {
          connect_to(loop_, *target, *candidates);
        } else {
          target->attach(candidates.error());
        }
      });
  if (auto numeric = resolve(address, AI_NUMERICHOST)) {
    loop_.post([resolved, numeric]() mutable { resolved(numeric); });
  } else {
    resolver_.submit<Candidates>([address] { return resolve(address, 0); }, resolved);
  }
  return channel;
}

}  // namespace stokefs
