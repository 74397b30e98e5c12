#include "fs/mount/overlay_worker.h"

#include <unistd.h>

#include "core/hash.h"
#include "fs/overlay/adapter.h"

namespace stokefs::overlay {
namespace {

constexpr uint64_t kMemoryPerUpperByte = 4;

// The last of the job's other mounts may remove it before this one has joined.
constexpr int kOpenAttempts = 3;

Result<scratch::VolumeData> find_or_create(Cluster& cluster, const std::string& name,
                                           Duration patience) {
  const auto found = scratch::find_mountable(cluster.clients(), name, patience);
  if (found && found->state.is_read_only) {
    return fail(Errc::denied, "the grant allows only reading the volume {}", name);
  }
  if (found || found.error().code != Errc::not_found) {
    return TRY(Result(found)).record;
  }
  scratch::CreateRequestData request;
  request.volume = std::make_unique<scratch::VolumeData>(scratch::VolumeData{.name = name});
  request.uid = geteuid();
  request.gid = getegid();
  return cluster.meta().ask(scratch::kCreateVolume, request, kCommandPatience);
}

}  // namespace

Result<scratch::VolumeData> open_volume(const ClusterFile& file, const std::string& name,
                                        const SharedState& shared, Duration patience) {
  const Peer& self = file.credential.self;
  const Id scope = self.slurm_job().empty() ? Id::random() : hash_of(bytes_of(self.slurm_job()));
  const std::string chosen = name.empty() ? scratch::temporary_name(self.grant, scope) : name;
  const auto cluster = TRY(Cluster::open(file));
  for (int attempt = 1;; ++attempt) {
    const auto volume = find_or_create(*cluster, chosen, patience);
    if (!volume && volume.error().code == Errc::denied && scratch::is_temporary(chosen)) {
      return fail(Errc::denied,
                  "--writable keeps changes in the pool, and the grant allows no writing.\n"
                  "Ask the cluster's owner for a grant with any --write name.");
    }
    const auto joined = scratch::announce_mount(file, TRY(Result(volume)), shared);
    if (joined || attempt == kOpenAttempts) {
      return joined ? volume : joined.error();
    }
  }
}

void close_volume(const ClusterFile& file, const scratch::VolumeData& volume,
                  const SharedState& shared) {
  const auto cluster = Cluster::open(file);
  if (!cluster || !scratch::is_temporary(volume.name)) {
    return;
  }
  MetaClient& meta = (*cluster)->meta();
  if (meta.ask(scratch::kCall, {.session = shared.session, .operation = scratch::kLeave.code},
               1s)) {
    std::ignore = meta.ask(scratch::kRemoveVolume, {.id = volume.id}, 1s);
  }
}

Result<void> serve(Session& session, SharedState& shared, const WorkerOptions& options,
                   const scratch::VolumeData& volume, bool shares_locks) {
  const auto worker = TRY(Worker::start(options));
  Cluster& cluster = worker->cluster();
  FileSystemOptions lower_options = options.file_system;
  const uint64_t upper_bytes =
      MemoryPlan::usable_bytes(lower_options.memory_bytes) / kMemoryPerUpperByte;
  lower_options.memory_bytes -= upper_bytes;
  lower_options.is_writable = true;
  PushFilter pushes(session);
  if (shared.worker_restarts > 0) {
    pushes.stop_pushing();
  }
  FileSystem lower(cluster, shared, pushes, lower_options);

  const Id predecessor = shared.session;
  scratch::VolumeLink link(cluster.clients(), volume, scratch::Role::mount, lower_options.timeout,
                           predecessor);
  link.hooks.on_new_session = [&](const Id& id) { shared.session = id; };
  link.join([](const auto&) {});
  if (lower.peers() != nullptr) {
    link.source = std::bind_front(&peer::Peers::read, lower.peers());
  }
  scratch::FileSystem upper(link, upper_bytes, std::bind_front(&Session::drop_pages, &session),
                            &shared.lock_holders);
  upper.start_compacting();

  uint64_t written = 0;
  const auto update_counters = [&] {
    lower.update_counters();
    shared.bytes_written += upper.bytes_written() - std::exchange(written, upper.bytes_written());
  };
  Adapter adapter({lower, pushes, link, upper, predecessor}, session, shared, shares_locks, [&] {
    update_counters();
    return worker->describe_stats(shared);
  });
  TRY(cluster.loop().await<void>([&](const auto& done) { adapter.load_marks(done); }));
  worker->serve(session, shared, adapter, update_counters);
  lower.leave();
  cluster.loop().run_until(
      [&] { return !lower.is_in_kernel() && !upper.is_in_kernel() && !adapter.is_in_kernel(); });
  link.leave();
  return {};
}

}  // namespace stokefs::overlay
