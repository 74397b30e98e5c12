#include "fs/client/cluster.h"

#include "core/log.h"

namespace stokefs {
namespace {

constexpr Duration kWatchPatience = 3 * meta_rpc::kLongestWatch;
constexpr Duration kWatchPause = 250ms;

}  // namespace

Cluster::Cluster(std::unique_ptr<EventLoop> loop, const ClusterFile& file)
    : loop_(std::move(loop)),
      transport_(*loop_),
      meta_(transport_, file),
      stores_(transport_, file.key),
      retry_(*loop_) {}

Result<std::unique_ptr<Cluster>> Cluster::open(const ClusterFile& file) {
  return std::unique_ptr<Cluster>(new Cluster(TRY(EventLoop::create()), file));
}

Result<std::unique_ptr<Cluster>> Cluster::connect(const ClusterFile& file, Duration patience) {
  auto cluster = TRY(open(file));
  TRY(cluster->fetch_catalog(patience));
  return cluster;
}

Result<void> Cluster::fetch_catalog(Duration patience) {
  auto catalog = meta_.ask(meta_rpc::kWatch, {}, patience);
  if (!catalog && catalog.error().code == Errc::timed_out) {
    return catalog.error().with_remedy(
        "See that it runs (stokefs up, or stokefs meta), or name another cluster with --cluster.");
  }
  adopt(TRY(std::move(catalog)));
  return {};
}

void Cluster::adopt(wire::CatalogData catalog) {
  catalog_ = std::move(catalog);
  stores_.set_addresses(catalog_.stores);
}

void Cluster::watch(Action on_catalog) {
  if (!std::exchange(on_catalog_, std::move(on_catalog))) {
    poll();
  }
}

void Cluster::poll() {
  meta_.call(meta_rpc::kWatch, {.known = catalog_.revision}, Clock::now() + kWatchPatience,
             [this](Result<Reply<wire::CatalogData>> reply) {
               if (!reply) {
                 if (!std::exchange(troubled_, true)) {
                   log::warning("{}; still trying", reply.error().message);
                 }
                 retry_.start(kWatchPause, [this] { poll(); });
                 return;
               }
               if (std::exchange(troubled_, false)) {
                 log::info("the metadata service is back");
               }
               adopt(std::move(reply->body));
               poll();
               on_catalog_();
             });
}

}  // namespace stokefs
