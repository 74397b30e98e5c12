#include "client/volume/blocking_volume.h"

namespace stokefs::scratch {
namespace {

constexpr uint64_t kMemoryBytes = 256 * kMiB;

}  // namespace

Result<std::unique_ptr<BlockingVolume>> BlockingVolume::open(const Options& options,
                                                             const CancelToken& cancel_token) {
  if (options.stopped_by_signals != nullptr) {
    block_stop_signals();
  }
  std::unique_ptr<BlockingVolume> volume(new BlockingVolume(options.timeout, cancel_token));
  TRY(volume->thread_.start(options.cluster, {},
                            std::bind_front(&BlockingVolume::serve, volume.get(), options)));
  if (options.stopped_by_signals != nullptr) {
    volume->thread_.cancel_on_stop_signal(*options.stopped_by_signals);
  }
  return volume;
}

Result<void> BlockingVolume::serve(const Options& options, Cluster& cluster,
                                   const Thread::Run& run) {
  TRY(cluster.watcher().fetch(kCommandPatience));
  volume_ = TRY(find_volume(cluster.clients(), options.volume)).record;
  cluster.watcher().watch();
  VolumeLink link(cluster.clients(), volume_, options.role, options.timeout);
  link_ = &link;
  FileSystem files(link, kMemoryBytes);
  run(files);
  link.leave();
  return {};
}

Result<void> BlockingVolume::join() {
  return begin<void>([this](FileSystem&, auto done) { link_->join(std::move(done)); }).get();
}

Result<ListedVolume> BlockingVolume::state(const Id& waiter) {
  const auto listed = thread_.ask(
      kListVolumes,
      {.name = volume_.name, .id = volume_.id, .waiter = waiter, .stamp = volume_.clock});
  auto found = only_volume(TRY(listed), volume_.name);
  if (!found || found->record.id != volume_.id) {
    return fail(Errc::stale, "the volume has been removed");
  }
  return found;
}

Future<Fetched> BlockingVolume::fetch(const MapRequestData& range) {
  return begin<Fetched>([this, range](FileSystem&, auto done) {
    scratch::fetch(*link_, range, Lane::bulk, std::move(done));
  });
}

Result<ListingData> BlockingVolume::list(uint64_t directory, bool in_round) {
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
