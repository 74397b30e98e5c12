#include "transfer/drain/drain.h"

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/progress_meter.h"
#include "cli/volume.h"
#include "core/loop_thread.h"
#include "core/text.h"
#include "transport/http/metrics_server.h"

namespace stokefs::cli {
namespace {

class Drain final : public Command {
 public:
  std::vector<Option> options() override {
    return {
        text("VOLUME", "", options_.volume, "A scratch volume that has a target").required(),
        flag("--follow", options_.follows, "Keep draining, until it is stopped")
            .excluding("--wait"),
        flag("--wait", waits_,
             "Return once all that has been closed or synced is at the target (the default)")
            .excluding("--status"),
        flag("--status", only_asks_, "Say what is undrained, and fail if nobody is draining that")
            .excluding("--follow"),
        seconds("--timeout", options_.timeout,
                "How long --wait bears a failing target or a silent server"),
        metrics_option(metrics_).needing("--follow"),
        json_flag(json_)};
  }

  Result<void> run(const ClusterChoice& choice) override {
    const ClusterFile cluster = TRY(choice.read());
    if (only_asks_) {
      return report(
          TRY(scratch::find_volume(TRY(Cluster::connect(cluster))->clients(), options_.volume)));
    }
    const auto loop = TRY(EventLoop::create_epoll());
    const auto server = TRY(MetricsServer::start(*loop, TRY(listen_for_metrics(metrics_)), "drain",
                                                 [this] { return metrics(); }));
    const auto thread = server ? std::make_unique<LoopThread>(*loop) : nullptr;
    ProgressMeter meter("draining");
    const auto drained = TRY(within("the volume " + quote(options_.volume) + " is not drained",
                                    drain::drain(cluster, options_, meter)));
    const std::string summary = meter.finish(drained.files, drained.bytes);
    if (drained.files > 0) {
      fmt::print(stderr, "drained {}\n", summary);
    }
    if (json_) {
      print_json({{"name", options_.volume}, {"files", drained.files}, {"bytes", drained.bytes}});
    } else if (!options_.follows) {
      fmt::print("All that was closed or synced in {} is drained.\n", options_.volume);
    }
    return {};
  }

 private:
  [[nodiscard]] Metrics metrics() const {
    const drain::Counters& counters = *options_.counters;
    const Metrics::Labels labels{{"volume", options_.volume}};
    Metrics metrics;
    metrics.counter("drain_files_total", "Files drained", counters.files.load(), labels);
    metrics.counter("drain_bytes_total", "File data drained", counters.bytes.load(), labels);
    metrics.counter("drain_failures_total", "Rounds that failed", counters.failures.load(), labels);
    if (counters.is_failing) {
      metrics.health = fail(Errc::io, "the last round of draining failed");
    }
    return metrics;
  }

  [[nodiscard]] Result<void> report(const scratch::ListedVolume& volume) const {
    const auto& [record, state] = volume;
    TRY(drain::check_drains(record));
    if (json_) {
      Json json = settings_json(record);
      json.update(drain_json(volume));
      print_json(json);
    } else {
      print_status(volume);
    }
    if (record.undrained_files > 0 && state.drainer_host.empty()) {
      return fail(Errc::conflict,
                  "nobody is draining {0}.\nRun: stokefs drain {0} --wait, or --follow",
                  record.name);
    }
    return {};
  }

  static void print_status(const scratch::ListedVolume& volume) {
    const auto& [record, state] = volume;
    if (record.undrained_files == 0) {
      fmt::print("Safe: all that has been closed or synced in {} is at {}\n", record.name,
                 record.target);
    } else {
      fmt::print("Not safe yet: {} still to go to {}\n", undrained_in_words(record), record.target);
    }
    if (record.is_restoring) {
      fmt::print("It has not been restored to the end, and cannot be written to yet\n");
    }
    if (state.unclosed_files > 0) {
      fmt::print("Not counted, since they have not been closed or synced: changes to {}\n",
                 count_of(state.unclosed_files, "file"));
    }
    if (!state.drainer_host.empty()) {
      fmt::print("The drainer is process {} on {}\n", state.drainer_pid, state.drainer_host);
    }
    if (!state.drain_error.empty()) {
      fmt::print("The last try failed: {}\n", state.drain_error);
    }
  }

  drain::DrainOptions options_;
  std::optional<Address> metrics_;
  bool waits_ = false;
  bool only_asks_ = false;
  bool json_ = false;
};

}  // namespace

CommandEntry drain_command() {
  return {"drain", "Copy a scratch volume to durable storage", std::make_shared<Drain>()};
}

}  // namespace stokefs::cli
