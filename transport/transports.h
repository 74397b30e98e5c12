// The transports of one process, and which of them its user wants file data to take.
// Belongs to one event loop.
#pragma once

#include "core/log.h"
#include "core/loop_pool.h"
#include "transport/rdma/rdma_transport.h"
#include "transport/tcp/tcp_transport.h"

namespace stokefs {

enum class TransportChoice : uint8_t { automatic, tcp, rdma };

struct TransportOptions {
  TransportChoice choice = TransportChoice::automatic;
  RdmaOptions rdma;
};

class Transports {
 public:
  explicit Transports(EventLoop& loop, const TransportOptions& options = {})
      : options_(options), loops_(loop), tcp_(loop) {}

  [[nodiscard]] EventLoop& loop() const { return tcp_.loop(); }
  [[nodiscard]] const TransportOptions& options() const { return options_; }
  [[nodiscard]] TransportChoice choice() const { return options_.choice; }
  [[nodiscard]] LoopPool& loops() { return loops_; }
  [[nodiscard]] Transport& tcp() { return tcp_; }

  // Opened when it is first asked for. A failure stands for a minute.
  Result<Transport*> rdma() {
    if (options_.choice == TransportChoice::tcp) {
      return fail(Errc::unsupported, "--transport is tcp");
    }
    if (!rdma_ && Clock::now() >= next_attempt_) {
      next_attempt_ = Clock::now() + 60s;
      rdma_ = RdmaTransport::open(loop(), options_.rdma);
      if (!rdma_ && rdma_.error().code == Errc::invalid) {
        log::warning("cannot use RDMA: {}", rdma_.error().message);
      }
    }
    return rdma_ ? Result<Transport*>(rdma_->get()) : rdma_.error();
  }

  [[nodiscard]] bool has_rdma_to_spare() const { return rdma_ && (*rdma_)->has_memory_to_spare(); }

 private:
  TransportOptions options_;
  LoopPool loops_;
  TcpTransport tcp_;
  Result<std::unique_ptr<RdmaTransport>> rdma_ = Error();
  Deadline next_attempt_;
};

}  // namespace stokefs
