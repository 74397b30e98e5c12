// Turns names of hosts and interfaces into the addresses that sockets take.
#pragma once

#include <sys/socket.h>

#include "core/work_pool.h"
#include "transport/common/address.h"

namespace stokefs {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof(storage);

  // Of IPv4 or IPv6.
  static SocketAddress copy_of(const sockaddr* address);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  Address numeric();
};

using Candidates = std::vector<SocketAddress>;  // Never empty.

// Where to listen. The host may be a network interface's name. Blocks.
Result<SocketAddress> resolve_local(const Address& address);

// The numeric address from which this host would reach that one. Nothing is sent.
Result<std::string> local_host_towards(SocketAddress remote);

// Belongs to one event loop.
class Resolver {
 public:
  explicit Resolver(EventLoop& loop) : loop_(loop), threads_(loop, 2) {}

  // Never calls back inside the call.
  void resolve(const Address& address, Callback<Candidates> done);

 private:
  EventLoop& loop_;
  WorkPool threads_;
};

}  // namespace stokefs
