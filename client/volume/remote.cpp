#include "client/volume/remote.h"

#include <future>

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
  std::promise<Result<void>> promise;
  std::future<Result<void>> ready = promise.get_future();
  remote->thread_ =
      std::thread([self = remote.get(), options, promise = std::move(promise)]() mutable {
        block_stop_signals();
        if (const auto served = self->serve(options, [&] { promise.set_value({}); }); !served) {
          promise.set_value(served);
        }
      });
  TRY(ready.get());
  return remote;
}

Result<void> Remote::serve(const Options& options, const Action& on_ready) {
  auto cluster = TRY(Cluster::connect(options.cluster));
  volume_ = TRY(find_volume(*cluster, options.volume)).record;
  timeout_ = options.timeout;
  cluster_ = std::move(cluster);
  cluster_->watch();
  link_ = std::make_unique<VolumeLink>(*cluster_, volume_, options.role, options.timeout);
  files_ = std::make_unique<FileSystem>(*link_, kMemoryBytes);
  {
    const auto stop = options.stopped_by_signals == nullptr
                          ? nullptr
                          : std::make_unique<StopSignal>(cluster_->loop());
    on_ready();
    cluster_->loop().run_until([&] {
      if (stop && stop->received() && !cancel_token_.is_cancelled()) {
        options.stopped_by_signals->cancel(fail(Errc::interrupted, "it was interrupted"));
      }
      return is_ending_;
    });
  }
  link_->leave();
  return {};
}

Remote::~Remote() {
  if (cluster_) {
    cluster_->loop().post([this] { is_ending_ = true; });
  }
  thread_.join();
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

Remote::Awaited<Fetched> Remote::fetch(const MapRequestData& range) {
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
