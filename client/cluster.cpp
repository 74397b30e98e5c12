#include "client/cluster.h"

#include "core/log.h"

namespace stokefs {
namespace {

constexpr Duration kWatchPatience = 3 * meta_rpc::kLongestWatch;
constexpr Duration kWatchPause = 250ms;
constexpr Duration kHealthPause = 50ms;

}  // namespace

Result<void> check_transport(const wire::CatalogData& catalog, TransportChoice choice) {
  const Result<void> rdma =
      choice == TransportChoice::tcp ? fail(Errc::unsupported, "--transport is tcp") : check_rdma();
  if (choice == TransportChoice::rdma && !rdma) {
    return rdma.error().within("--transport is rdma").with_remedy("Use --transport auto or tcp.");
  }
  for (const wire::StoreInfoData& store : catalog.stores) {
    if (!store.up || store.leaving != wire::Leaving::no) {
      continue;
    }
    if (choice == TransportChoice::rdma && store.rdma_port == 0) {
      return fail(Errc::unsupported,
                  "--transport is rdma, and the store at {} has no RDMA.\n"
                  "Use --transport auto, or see that store's log.",
                  store.address);
    }
    if (store.rdma_only && !rdma) {
      return rdma.error()
          .within(fmt::format("the store at {} serves RDMA alone", store.address))
          .with_remedy("Start that store with --transport auto.");
    }
  }
  return {};
}

Cluster::Cluster(std::unique_ptr<EventLoop> loop, const ClusterFile& file,
                 const TransportOptions& transport)
    : loop_(std::move(loop)),
      transports_(*loop_, transport),
      meta_(transports_.tcp(), file),
      stores_(transports_, meta_, file.credential),
      retry_(*loop_) {}

Result<std::unique_ptr<Cluster>> Cluster::open(const ClusterFile& file,
                                               const TransportOptions& transport) {
  return std::unique_ptr<Cluster>(new Cluster(TRY(EventLoop::create()), file, transport));
}

Result<std::unique_ptr<Cluster>> Cluster::connect(const ClusterFile& file, Duration patience,
                                                  const TransportOptions& transport) {
  auto cluster = TRY(open(file, transport));
  TRY(cluster->fetch_catalog(patience));
  return cluster;
}

Result<void> Cluster::fetch_catalog(Duration patience) {
  return loop_->await<void>([&](auto done) { fetch_catalog(patience, done); });
}

void Cluster::fetch_catalog(Duration patience, Callback<void> done) {
  meta_.call(meta_rpc::kWatch, {}, Clock::now() + patience,
             [this, done = std::move(done)](Result<Reply<wire::CatalogData>> reply) {
               if (reply) {
                 adopt(std::move(reply->body));
                 done({});
               } else if (reply.error().code == Errc::timed_out) {
                 done(
                     reply.error().with_remedy("See that it runs (stokefs up, or stokefs meta), or "
                                               "name another cluster with --cluster."));
               } else {
                 done(reply.error());
               }
             });
}

Result<void> Cluster::await_health(Duration patience) {
  for (const Deadline end = Clock::now() + patience;
       catalog_.health_is_unknown && Clock::now() < end;) {
    loop_->run_for(kHealthPause);
    TRY(fetch_catalog(kCommandPatience));
  }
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
                 if (std::exchange(contact_, reply.error())) {
                   log::warning("{}; still trying", reply.error().message);
                 }
                 retry_.start(kWatchPause, [this] { poll(); });
                 return;
               }
               if (!std::exchange(contact_, {})) {
                 log::info("the metadata service is back");
               }
               adopt(std::move(reply->body));
               poll();
               on_catalog_();
             });
}

}  // namespace stokefs
