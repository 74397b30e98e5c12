#include "transport/common/resolver.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <array>

#include "core/text.h"

namespace stokefs {
namespace {

// IPv4 first, as daemons listen on the first address of a name.
Result<Candidates> look_up(const Address& address, int flags) {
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
        return SocketAddress::copy_of(each->ifa_addr).numeric().host;
      }
    }
  }
  return name;
}

}  // namespace

SocketAddress SocketAddress::copy_of(const sockaddr* address) {
  SocketAddress copy;
  copy.length = address->sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  std::memcpy(copy.get(), address, copy.length);
  return copy;
}

Address SocketAddress::numeric() {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(get(), length, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {.host = host.data(), .port = parse_number<uint16_t>(port.data()).value_or(0)};
}

Result<SocketAddress> resolve_local(const Address& address) {
  return TRY(look_up({.host = interface_address(address.host), .port = address.port}, 0)).front();
}

Result<std::string> local_host_towards(SocketAddress remote) {
  const Fd probe(socket(remote.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  SocketAddress local;
  if (!probe || connect(probe.get(), remote.get(), remote.length) != 0 ||
      getsockname(probe.get(), local.get(), &local.length) != 0) {
    const int cause = errno;
    return os_error(cause, "cannot find a route to " + remote.numeric().host);
  }
  return local.numeric().host;
}

void Resolver::resolve(const Address& address, Callback<Candidates> done) {
  if (auto numeric = look_up(address, AI_NUMERICHOST)) {
    loop_.post([done = std::move(done), numeric] { done(numeric); });
  } else {
    threads_.submit<Candidates>([address] { return look_up(address, 0); }, std::move(done));
  }
}

}  // namespace stokefs
