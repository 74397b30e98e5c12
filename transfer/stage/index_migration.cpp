#include "transfer/stage/index_migration.h"

#include "core/log.h"
#include "meta/protocol/dataset_name.h"
#include "meta/protocol/segment_packing.h"
#include "transfer/stage/index_sender.h"

namespace stokefs {
namespace {

constexpr uint64_t kLeastMigratedEntries = 4096;  // A smaller index would stay anyway.
constexpr Duration kMigrationPatience = 60s;

class QuietProgress final : public Progress {
 public:
  void counting(uint64_t /*files*/) override {}
  void advanced(uint64_t /*done_bytes*/, uint64_t /*total_bytes*/) override {}
  void warn(std::string_view message) override { log::warning("{}", message); }
};

Result<void> copy_index(ClusterThread<>& thread, Lease& lease, IndexSender& sender,
                        const Id& version) {
  const wire::ManifestData manifest = TRY(thread.ask(meta_rpc::kGetManifest, {.version = version}));
  TRY(lease.begin());
  for (uint32_t number = 0; number < manifest.starts.size(); ++number) {
    const auto reply = thread.begin<Reply<wire::PlacementsData>>(
        [=, deadline = thread.deadline()](Cluster& cluster, const auto& done) {
          cluster.meta().call(meta_rpc::kGetSegment, {.version = version, .number = number},
                              deadline, done);
        });
    const Segment segment = TRY(Segment::open(TRY(reply.get()).payload, version, number));
    TRY(sender.add(number,
                   number == 0 ? segment.bytes() : repack_segment(segment, version, number)));
  }
  TRY(thread.ask(
      meta_rpc::kMoveIndex,
      {.version = version, .upload = lease.upload().id, .manifest = {TRY(sender.finish())}}));
  return {};
}

}  // namespace

IndexMigration::IndexMigration(ClusterFile file, std::vector<wire::VersionInfoData> versions)
    : file_(std::move(file)), versions_(std::move(versions)) {
  std::erase_if(versions_, [](const wire::VersionInfoData& version) {
    return version.has_new_index || version.entries < kLeastMigratedEntries;
  });
  if (!versions_.empty()) {
    thread_ = std::thread([this] { run(); });
  }
}

IndexMigration::~IndexMigration() {
  const Result<void> interruption = Error(Errc::interrupted);
  std::ignore = stop_.note(interruption);
  if (const std::scoped_lock lock(mutex_); attempt_ != nullptr) {
    std::ignore = attempt_->note(interruption);
  }
  if (thread_.joinable()) {
    thread_.join();
  }
}

void IndexMigration::run() {
  for (Backoff pauses(2s, 1h); !versions_.empty() && stop_.pause(pauses.next());) {
    std::erase_if(versions_, [this](const wire::VersionInfoData& version) {
      const Result<void> moved = migrate(version);
      if (!moved && moved.error().code != Errc::stale && !stop_.is_cancelled()) {
        log::info("the index of {} stays in the metadata service for now: {}", label_of(version),
                  moved.error().message);
        return false;
      }
      return true;
    });
  }
}

Result<void> IndexMigration::migrate(const wire::VersionInfoData& version) {
  QuietProgress progress;
  StageContext context(progress);
  const auto set_attempt = [this](CancelToken* token) {
    const std::scoped_lock lock(mutex_);
    attempt_ = token;
    return stop_.check();
  };
  std::optional<Lease> lease;
  std::optional<Uploader> uploader;
  ClusterThread<> thread(kMigrationPatience, &context.cancel_token());
  TRY(thread.start(file_, {.choice = TransportChoice::tcp},
                   [&](Cluster& cluster, const auto& run_loop) -> Result<void> {
                     cluster.watcher().watch();
                     lease.emplace(cluster.clients(), thread, context,
                                   wire::UploadData{.id = Id::random(),
                                                    .name = version.name,
                                                    .source = "its index",
                                                    .replace = true,
                                                    .replicas = version.replicas,
                                                    .host = host_name()},
                                   false);
                     uploader.emplace(cluster.clients(), thread, context, *lease);
                     run_loop(cluster);
                     if (context.cancel_token().is_cancelled() && !stop_.is_cancelled()) {
                       lease->end(false);
                     }
                     uploader.reset();
                     lease.reset();
                     return {};
                   }));
  STOKEFS_CHECK(lease && uploader);
  IndexSender sender(version.id, nullptr, *uploader, context.cancel_token());
  Result<void> outcome = set_attempt(&context.cancel_token());
  if (outcome) {
    outcome = context.cancel_token().note(copy_index(thread, *lease, sender, version.id));
  }
  std::ignore = set_attempt(nullptr);
  return outcome;
}

}  // namespace stokefs
