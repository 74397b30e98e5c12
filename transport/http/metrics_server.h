// Serves /metrics for Prometheus and /healthz, over HTTP. It belongs to the daemon's own loop, so a
// daemon that hangs fails the check.
#pragma once

#include "core/event_loop.h"
#include "core/metrics.h"
#include "transport/common/address.h"

struct MHD_Daemon;

namespace stokefs {

using SharedSocket = std::shared_ptr<const Fd>;

// Null if there is no address.
Result<SharedSocket> listen_for_metrics(const std::optional<Address>& address);

class MetricsServer {
 public:
  using Collect = std::function<Metrics()>;

  // Null if there is no socket. The role is as in "store".
  static Result<std::unique_ptr<MetricsServer>> start(EventLoop& loop, const SharedSocket& socket,
                                                      std::string role, Collect collect);

  MetricsServer(const MetricsServer&) = delete;
  MetricsServer& operator=(const MetricsServer&) = delete;
  ~MetricsServer();

  [[nodiscard]] bool has_clients() const;

 private:
  struct Http;

  MetricsServer(EventLoop& loop, std::string role, Collect collect)
      : loop_(loop), role_(std::move(role)), collect_(std::move(collect)), timer_(loop) {}

  void watch();
  void serve();

  EventLoop& loop_;
  std::string role_;
  Collect collect_;
  MHD_Daemon* daemon_ = nullptr;
  std::shared_ptr<Fd> events_;
  Timer timer_;
  Lifetime lifetime_;
};

}  // namespace stokefs
