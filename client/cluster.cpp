#include "client/cluster.h"

namespace stokefs {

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
    : loop_(std::move(loop)), clients_(*loop_, file, transport), watcher_(clients_) {}

Result<std::unique_ptr<Cluster>> Cluster::open(const ClusterFile& file,
                                               const TransportOptions& transport) {
  auto loop = TRY(EventLoop::create());
  return std::unique_ptr<Cluster>(new Cluster(std::move(loop), file, transport));
}

Result<std::unique_ptr<Cluster>> Cluster::connect(const ClusterFile& file, Duration patience,
                                                  const TransportOptions& transport) {
  auto cluster = TRY(open(file, transport));
  TRY(cluster->watcher().fetch(patience));
  return cluster;
}

}  // namespace stokefs
