// The transport over TCP.
#pragma once

#include "transport/common/channel.h"
#include "transport/common/resolver.h"

namespace stokefs {

// Non-blocking. `option` is the one that named the address.
Result<Fd> open_listening_socket(const Address& address, std::string_view option);
Address bound_address(const Fd& socket);

class TcpTransport final : public Transport {
 public:
  explicit TcpTransport(EventLoop& loop) : loop_(loop), resolver_(loop) {}

  [[nodiscard]] std::string_view name() const override { return "tcp"; }
  [[nodiscard]] EventLoop& loop() const override { return loop_; }
  Result<std::unique_ptr<Listener>> listen(const Address& address, Accepted accepted) override;
  std::unique_ptr<Channel> connect(const Address& address) override;

 private:
  EventLoop& loop_;
  Resolver resolver_;
};

}  // namespace stokefs
