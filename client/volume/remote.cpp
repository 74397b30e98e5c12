#include "client/volume/remote.h"

#include "core/signals.h"

namespace stokefs::scratch {
namespace {

constexpr uint64_t kMemoryBytes = 256 * kMiB;

}  // namespace

Result<std::unique_ptr<Remote>> Remote::open(const Options& options,
                                             const CancelToken& cancel_token) {
  if (options.stopped_by_signals != nullptr) {
    block_stop_signals();
  }
  std::unique_ptr<Remote> remote(new Remote(cancel_token));
  TRY(remote->thread_.start(std::bind_front(&Remote::serve, remote.get(), options)));
  return remote;
}

Result<void> Remote::serve(const Options& options, const LoopThread::Run& run) {
  auto cluster = TRY(Cluster::connect(options.cluster));
  volume_ = TRY(find_volume(*cluster, options.volume)).record;
  timeout_ = options.timeout;
  cluster_ = std::move(cluster);
  cluster_->watcher().watch();
  link_ = std::make_unique<VolumeLink>(*cluster_, volume_, options.role, options.timeout);
  files_ = std::make_unique<FileSystem>(*link_, kMemoryBytes);
  std::optional<StopSignal> stop;
  if (options.stopped_by_signals != nullptr) {
    stop.emplace(cluster_->loop(), options.stopped_by_signals);
  }
  run(cluster_->loop());
  stop.reset();
  link_->leave();
  return {};
}

Result<void> Remote::join() {
  return begin<void>([this](FileSystem&, auto done) { link_->join(std::move(done)); }).get();
}

Result<ListedVolume> Remote::state(const Id& waiter) {
  const auto listed = begin<Reply<VolumesData>>([this, waiter](FileSystem&, auto done) {
    cluster_->meta().call(
        kListVolumes,
        {.name = volume_.name, .id = volume_.id, .waiter = waiter, .stamp = volume_.clock},
        Clock::now() + timeout_, std::move(done));
  });
  auto found = only_volume(TRY(listed.get()).body, volume_.name);
  if (!found || found->record.id != volume_.id) {
    return fail(Errc::stale, "the volume has been removed");
  }
  return found;
}

Future<Fetched> Remote::fetch(const MapRequestData& range) {
  return begin<Fetched>([this, range](FileSystem&, auto done) {
    scratch::fetch(*link_, range, Lane::bulk, std::move(done));
  });
}

Result<ListingData> Remote::list(uint64_t directory, bool in_round) {
  ListingData all;
  ListRequestData request{.inode = directory, .with_inodes = true, .in_round = in_round};
  while (true) {
    ListingData page = TRY(ask(kList, request));
    if (page.entries.size() != page.inodes.size()) {
      return fail(Errc::damaged, "the metadata service sent a malformed listing");
    }
    std::ranges::move(page.entries, std::back_inserter(all.entries));
    std::ranges::move(page.inodes, std::back_inserter(all.inodes));
    if (page.next.empty() || page.entries.empty()) {
      return all;
    }
    request.after = all.entries.back().offset;
  }
}

}  // namespace stokefs::scratch
