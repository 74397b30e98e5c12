// The transport over TCP.
#pragma once

#include "core/work_pool.h"
#include "transport/channel.h"

namespace stokefs {

class TcpTransport final : public Transport {
 public:
  explicit TcpTransport(EventLoop& loop) : loop_(loop), resolver_(loop, kResolverThreads) {}

  [[nodiscard]] std::string_view name() const override { return "tcp"; }
  [[nodiscard]] EventLoop& loop() const override { return loop_; }
  Result<std::unique_ptr<Listener>> listen(const Address& address, Accepted accepted) override;
  std::unique_ptr<Channel> connect(const Address& address) override;

 private:
  static constexpr size_t kResolverThreads = 2;

  EventLoop& loop_;
  WorkPool resolver_;
};

}  // namespace stokefs
