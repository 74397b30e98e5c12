#include "cli/command.h"
#include "cli/service_manager.h"
#include "core/log.h"
#include "core/signals.h"
#include "core/text.h"
#include "meta/server/meta_service.h"
#include "transfer/stage/index_migration.h"
#include "transport/http/metrics_server.h"
#include "transport/tcp/tcp_transport.h"

namespace stokefs::cli {
namespace {

constexpr Duration kRetryPause = 1s;

class Meta final : public Command {
 public:
  std::vector<Option> options() override {
    return {
        text("--dir", "DIR", directory_, "Where it keeps its database and cluster.toml").required(),
        listen_option(options_.network),
        advertise_option(options_.network),
        flag("--encrypt", encrypts_,
             "Encrypt the cluster's traffic even if it listens on loopback; it is remembered")
            .excluding("--no-encrypt"),
        flag("--no-encrypt", stops_encrypting_,
             "Leave it in the clear, for a private fabric; it is remembered"),
        metrics_option(metrics_),
        seconds("--lease", options_.lease,
                "How long an interrupted stage keeps its blobs, to be resumed"),
        seconds("--mount-lease", options_.mount_lease,
                "How long a silent mount of a scratch volume keeps its locks and open files"),
        replicas_option(options_.replicas,
                        "Copies of each blob, for stages that do not say (default 1)"),
        seconds("--repair-after", options_.repair_after,
                "How long a store may be down before its copies are made again elsewhere"),
        rate("--repair-bandwidth", options_.repair_bytes_per_s,
             "The most that all repair may copy in a second (default: a quarter of the stores' "
             "speed)"),
        text("--restore", "DIR", restore_, "Make its database from this backup")
            .excluding("--recover"),
        flag("--recover", options_.recover,
             "Start from a damaged database, with what came before the damage")};
  }

  Result<void> run(const ClusterChoice& /*choice*/) override {
    options_.directory = directory_;
    options_.restore = restore_;
    if (encrypts_ || stops_encrypting_) {
      options_.encrypts = encrypts_;
    }
    const auto socket = TRY(listen_for_metrics(metrics_));
    Result<Ending> ending = serve(socket, 0s);
    options_.restore.clear();
    options_.recover = false;
    std::string trouble;
    while (ending ? *ending == Ending::restart : may_pass(ending.error())) {
      if (!ending && std::exchange(trouble, ending.error().message) != ending.error().message) {
        log::warning("{}; still trying", trouble);
      }
      ending = serve(socket, ending ? 0s : kRetryPause);
    }
    TRY(std::move(ending));
    log::info("stopping");
    return {};
  }

 private:
  enum class Ending : uint8_t { stop, restart };

  // To its clients a restart within the process is like any other: they repeat their requests.
  Result<Ending> serve(const SharedSocket& metrics_socket, Duration pause) {
    const auto loop = TRY(EventLoop::create());
    const StopSignal stop(*loop);
    if (pause > 0s) {
      loop->run_for(pause);
    }
    if (stop.received()) {
      return Ending::stop;
    }
    TcpTransport transport(*loop);
    const auto service = TRY(MetaService::start(transport, options_));
    const auto metrics = TRY(
        MetricsServer::start(*loop, metrics_socket, "meta", [&] { return service->metrics(); }));
    const ClusterFile& file = service->cluster_file();
    log::info("serving metadata at {} on {}{}; the cluster file is {}", file.meta.text(),
              loop->name(), file.credential.encrypts ? ", with TLS" : "",
              quote(file.path.native()));
    if (!std::exchange(has_served_, true)) {
      report_ready();
    }
    const IndexMigration migration(file, service->versions());
    loop->run_until(
        [&] { return stop.received() || service->failure() || service->wants_restart(); });
    if (const auto& failure = service->failure()) {
      return *failure;
    }
    return stop.received() ? Ending::stop : Ending::restart;
  }

  // The disk has failed again as it restarted. A database that is gone must not be made anew.
  [[nodiscard]] bool may_pass(const Error& error) const {
    std::error_code unknown;
    return has_served_ && std::filesystem::exists(options_.directory / kDatabaseName, unknown) &&
           (error.code == Errc::no_space || error.code == Errc::io ||
            error.code == Errc::unavailable);
  }

  std::string directory_;
  std::string restore_;
  bool encrypts_ = false;
  bool stops_encrypting_ = false;
  std::optional<Address> metrics_;
  MetaOptions options_;
  bool has_served_ = false;
};

}  // namespace

CommandEntry meta_command() {
  return {"meta", "Run the metadata service in the foreground", std::make_shared<Meta>()};
}

}  // namespace stokefs::cli
