#include <csignal>

#include "cli/command.h"
#include "cli/service_manager.h"
#include "client/cluster.h"
#include "core/log.h"
#include "core/signals.h"
#include "store/server/store_service.h"
#include "transport/http/metrics_server.h"

namespace stokefs::cli {
namespace {

constexpr Duration kForever = 24h * 365 * 10;
constexpr uint64_t kRdmaBytes = 2 * kGiB;
constexpr size_t kRdmaConnections = 20'000;  // A client that is busy has two.

class Store final : public Command {
 public:
  std::vector<Option> options() override {
    return {
        text("--dir", "DIR", directory_, "Where it keeps its blobs, on an SSD").required(),
        listen_option(options_.network),
        advertise_option(options_.network),
        size("--capacity", options_.capacity, 1,
             "The most that it may hold (default: all but a tenth of the disk)"),
        transport_option(transport_),
        metrics_option(metrics_),
        rate("--max-bandwidth", options_.max_bytes_per_s,
             "The most that it reads in a second, and the most that it writes"),
        seconds("--scrub-interval", options_.scrub_interval, "How often it checks every blob"),
        flag("--delete-unknown", options_.delete_unknown,
             "Delete the blobs that the metadata service has never heard of, as after a restore")};
  }

  Result<void> run(const ClusterChoice& choice) override {
    options_.directory = directory_;
    if (transport_ == TransportChoice::rdma) {
      TRY(check_transport({}, transport_));
    }
    const auto socket = TRY(listen_for_metrics(metrics_));
    const ClusterFile cluster = TRY(choice.await(kForever));
    const auto loop = TRY(EventLoop::create());
    const StopSignal stop(*loop);
    Transports transports(
        *loop, {.choice = transport_,
                .rdma = {.memory_bytes = kRdmaBytes, .least_connections = kRdmaConnections}});
    std::ignore = std::signal(SIGPIPE, SIG_IGN);
    options_.lends_pages = true;
    const auto service = TRY(StoreService::start(transports, cluster, options_));
    const auto metrics =
        TRY(MetricsServer::start(*loop, socket, "store", [&] { return service->metrics(); }));
    log::info("listening at {} on {}", service->address().text(), loop->name());
    report_ready();
    loop->run_until([&] { return stop.received() || service->failure(); });
    if (const auto& failure = service->failure()) {
      return *failure;
    }
    log::info("stopping");
    return {};
  }

 private:
  std::string directory_;
  std::optional<Address> metrics_;
  StoreOptions options_;
  TransportChoice transport_ = TransportChoice::automatic;
};

}  // namespace

CommandEntry store_command() {
  return {"store", "Run a store in the foreground", std::make_shared<Store>()};
}

}  // namespace stokefs::cli
