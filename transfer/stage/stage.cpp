#include "transfer/stage/stage.h"

#include <algorithm>

#include "core/text.h"
#include "meta/protocol/dataset_name.h"
#include "transfer/stage/stager.h"

namespace stokefs {
namespace {

// Listing can take long, so what can be refused at once is. Gives the upload's replicas.
Result<uint8_t> check_cluster(Cluster& cluster, const StageOptions& options,
                              const wire::UploadData& upload, StageContext& context) {
  TRY(cluster.watcher().fetch(kCommandPatience));
  TRY(check_transport(cluster.catalog(), options.transport));
  const uint8_t replicas =
      TRY(cluster.meta().ask(meta_rpc::kCheckUpload, upload, options.timeout)).replicas;
  if (VersionName{.name = options.name}.find(cluster.catalog().versions)) {
    TRY(cluster.watcher().await_health());
  }
  if (std::ranges::none_of(cluster.catalog().stores, &wire::StoreInfoData::up) &&
      !options.dry_run) {
    context.warn(
        fmt::format("no store is up; waiting up to {} for one", format_duration(options.timeout)));
  }
  return replicas;
}

// Gives nothing if it has to be tried again, with `must_measure`.
Result<std::optional<Staged>> try_to_stage(const ClusterFile& cluster_file,
                                           const StageOptions& options, bool must_measure,
                                           Progress& progress) {
  StageContext context(progress);
  const auto intake = TRY(Intake::open(cluster_file, options, context.cancel_token()));
  wire::UploadData upload{.id = Id::random(),
                          .name = options.name,
                          .source = intake->description(),
                          .source_digest = intake->identity(),
                          .replace = options.replace,
                          .replicas = options.replicas,
                          .repack = options.repack,
                          .part = options.part,
                          .parts = options.parts,
                          .host = host_name()};
  Result<Staged> staged = Error();
  bool was_on_trial = false;
  {
    Stager* running = nullptr;
    ClusterThread<> thread(options.timeout, &context.cancel_token());
    TRY(thread.start(cluster_file, {.choice = options.transport, .rdma = {.mostly_sends = true}},
                     [&](Cluster& cluster, const auto& run) -> Result<void> {
                       upload.replicas = TRY(check_cluster(cluster, options, upload, context));
                       cluster.watcher().watch();
                       Stager stager(cluster, thread, context, *intake, upload, must_measure);
                       running = &stager;
                       run(cluster);
                       staged = stager.conclude();
                       was_on_trial = stager.was_on_trial();
                       return {};
                     }));
    thread.cancel_on_stop_signal(context.cancel_token());
    running->work();
  }  // The loop stops here, and the stager concludes.
  if (!staged && staged.error().code == Errc::no_space && was_on_trial) {
    return {std::nullopt};
  }
  return {TRY(std::move(staged))};
}

}  // namespace

Result<Staged> stage(const ClusterFile& cluster_file, const StageOptions& options,
                     Progress& progress) {
  std::error_code unknown;
  const bool can_begin_again =
      options.files_from.empty() || std::filesystem::is_regular_file(options.files_from, unknown);
  for (bool must_measure = !can_begin_again;; must_measure = true) {
    if (auto staged = TRY(try_to_stage(cluster_file, options, must_measure, progress))) {
      return std::move(*staged);
    }
    progress.warn("the archives expand beyond the free room; reading them to learn their size");
  }
}

}  // namespace stokefs
