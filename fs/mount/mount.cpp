#include "fs/mount/mount.h"

#include <unistd.h>

#include <algorithm>

#include "client/mount_table.h"
#include "core/log.h"
#include "core/memory.h"
#include "core/signals.h"
#include "core/text.h"
#include "fs/dataset/adapter.h"
#include "fs/mount/overlay_worker.h"
#include "fs/mount/supervisor.h"
#include "fs/mount/volume_worker.h"
#include "fs/mount/worker.h"
#include "fs/overlay/adapter.h"
#include "fs/volume/adapter.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs {
namespace {

constexpr Duration kMaxFirstContact = 10s;

uint64_t default_memory() {
  return std::clamp(memory_limit() / 8, 32 * kMiB, 1 * kGiB);
}

struct Shown {
  std::vector<Id> versions;
  std::optional<scratch::VolumeData> volume;
  bool is_writable = false;
};

// Also proves that the cluster answers, before there is a mount to hang on.
Result<Shown> choose_what_is_shown(const ClusterFile& file, const MountOptions& options) {
  const auto cluster = TRY(Cluster::connect(file, std::min(options.timeout, kMaxFirstContact)));
  TRY(check_transport(cluster->catalog(), options.transport));
  Shown shown;
  for (const std::string& dataset : options.datasets) {
    shown.versions.push_back(
        TRY(TRY(VersionName::parse(dataset)).find(cluster->catalog().versions)).id);
  }
  if (!options.volume.empty()) {
    const auto found =
        TRY(scratch::find_mountable(cluster->clients(), options.volume, options.timeout));
    shown.volume = found.record;
    shown.is_writable = !found.state.is_read_only;
  }
  return shown;
}

// A temporary volume outside a Slurm job has no other mount.
bool shares_locks(const ClusterFile& file, const MountOptions& options) {
  return !options.has_local_locks &&
         (options.writable != "" || !file.credential.self.slurm_job().empty());
}

Session::Kind kind_of(const ClusterFile& file, const Shown& shown, const MountOptions& options) {
  if (options.writable) {
    return {overlay::Adapter::operations(shares_locks(file, options)), true};
  }
  return {shown.volume ? scratch::Adapter::operations() : Adapter::operations(), shown.is_writable};
}

bool is_within(const Path& path, const Path& directory) {
  return (path / "").native().starts_with((directory / "").native());
}

Result<void> prepare_cache(const Path& directory, const Path& point) {
  const auto prepared = is_within(resolve_mount_point(directory), point)
                            ? fail(Errc::invalid, "the mount would hide it")
                            : CacheDirectory::prepare(directory);
  if (!prepared && prepared.error().code != Errc::no_space) {
    return prepared.error()
        .within("cannot keep a cache in " + quote(directory.native()))
        .with_remedy("Give --cache-dir a directory on this node's own disk that you can write to.");
  }
  return {};
}

Result<void> prepare_point(const Path& point) {
  while (const auto mounted = find_mount(point)) {
    if (!is_dead(*mounted)) {
      return fail(Errc::conflict,
                  "StokeFS is already mounted there (process {}).\n"
                  "Use that mount, or end it first with: stokefs umount",
                  mounted->daemon);
    }
    log::info("clearing away the dead mount at {}", quote(point.native()));
    TRY(unmount(point, false));
  }
  std::error_code problem;
  std::filesystem::create_directories(point, problem);
  if (problem) {
    return os_error(problem.value(), "it cannot be made a directory");
  }
  if (!std::filesystem::is_empty(point, problem) && !problem) {
    log::warning("{} is not empty; the mount hides what is in it", quote(point.native()));
  }
  return {};
}

Result<WorkerOptions> worker_options(const ClusterFile& cluster, const MountOptions& options,
                                     const Shown& shown) {
  return WorkerOptions{
      .cluster = cluster,
      .file_system = {.only = shown.versions,
                      .memory_bytes = options.memory_bytes.value_or(default_memory()),
                      .timeout = options.timeout,
                      .prefetch = options.prefetch,
                      .cache = options.cache,
                      .peers = options.has_peers ? std::optional(cluster.credential) : std::nullopt,
                      .cluster = intercept::cluster_name(cluster.credential.key),
                      .group = options.group},
      .log = options.log,
      .transport = options.transport,
      .is_volume = shown.volume.has_value(),
      .metrics = TRY(listen_for_metrics(options.metrics))};
}

}  // namespace

Result<void> run_mount(const ClusterFile& cluster, const MountOptions& options,
                       const Action& on_ready) {
  const Path point = resolve_mount_point(options.point);
  TRY(check_fuse());
  const Shown shown = TRY(choose_what_is_shown(cluster, options));
  WorkerOptions worker = TRY(worker_options(cluster, options, shown));
  if (const Path file = resolve_mount_point(cluster.path); is_within(file, point)) {
    return fail(Errc::invalid, "it would hide the cluster file {}.\nChoose another mount point.",
                quote(file.native()));
  }
  if (std::optional<CacheOptions>& cache = worker.file_system.cache) {
    TRY(prepare_cache(cache->directory, point));
    cache->id = CacheDirectory::identify(cache->directory);
  }
  TRY(prepare_point(point));
  const auto shared = TRY(SharedState::map());

  block_stop_signals();
  std::optional<scratch::VolumeData> changes;
  if (options.writable) {
    changes = TRY(overlay::open_volume(cluster, *options.writable, *shared, options.timeout));
  }
  const auto session = TRY(Session::mount(point, cluster.credential.key,
                                          kind_of(cluster, shown, options), options.allow_other));
  std::ignore = chdir("/");  // So as to keep no other file system busy.
  Supervision job{.work = [&] { return serve_datasets(*session, *shared, worker); },
                  .on_ready =
                      [&] {
                        on_ready();
                        log::info("mounted at {}", quote(point.native()));
                      },
                  .on_restart = [&] { ++shared->worker_restarts; },
                  .resend = [&] { session->resend(); }};
  if (shown.volume) {
    TRY(scratch::announce_mount(cluster, *shown.volume, *shared));
    job.work = [&, volume = *shown.volume] {
      return scratch::serve_volume(*session, *shared, worker, volume);
    };
  } else if (changes) {
    job.work = [&, volume = *changes] {
      return overlay::serve(*session, *shared, worker, volume, shares_locks(cluster, options));
    };
  }
  if (shown.volume || changes) {
    // Just once, or the next worker's own requests would come again. A thread of this one that is
    // stuck in the kernel takes no request.
    job.resend = [] {};
    job.on_restart = [&] {
      ++shared->worker_restarts;
      session->resend();
    };
  }
  auto outcome = supervise(job);
  // The run that has made it knows when nobody is left to save into the directory underneath.
  if (shown.volume && std::getenv(kShelterVariable) != nullptr) {
    session->leave_in_place();
  }
  if (changes) {
    overlay::close_volume(cluster, *changes, *shared);
  }
  log::info("leaving {}", quote(point.native()));
  return outcome;
}

}  // namespace stokefs
