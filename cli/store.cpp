#include "cli/command.h"
#include "core/log.h"
#include "core/signals.h"
#include "store/store_service.h"
#include "transport/tcp/tcp_transport.h"

namespace stokefs::cli {
namespace {

constexpr Duration kForever = 24h * 365 * 10;

class Store final : public Command {
 public:
  std::vector<Option> options() override {
    return {text("--dir", "DIR", directory_, "Where it keeps its blobs, on an SSD").required(),
            listen_option(options_.network), advertise_option(options_.network),
            size("--capacity", options_.capacity, 1,
                 "The most that it may hold (default: all but a tenth of the disk)")};
  }

  Result<void> run(const ClusterChoice& choice) override {
    options_.directory = directory_;
    const ClusterFile cluster = TRY(choice.await(kForever));
    const auto loop = TRY(EventLoop::create());
    const StopSignal stop(*loop);
    TcpTransport transport(*loop);
    const auto service = TRY(StoreService::start(transport, cluster, options_));
    log::info("listening at {} on {}", service->address().text(), loop->name());
    loop->run_until([&] { return stop.received() || service->failure(); });
    if (const auto& failure = service->failure()) {
      return *failure;
    }
    log::info("stopping");
    return {};
  }

 private:
  std::string directory_;
  StoreOptions options_;
};

}  // namespace

CommandEntry store_command() {
  return {"store", "Run a store in the foreground", std::make_shared<Store>()};
}

}  // namespace stokefs::cli
