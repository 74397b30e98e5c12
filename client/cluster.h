// One thread's connection to a cluster: an event loop, and the clients that belong to that loop.
// Whatever uses it is destroyed first.
#pragma once

#include "client/catalog_watcher.h"

namespace stokefs {

// Says why file data cannot move as chosen, to any of the stores that are up. Opens no device.
Result<void> check_transport(const wire::CatalogData& catalog, TransportChoice choice);

class Cluster {
 public:
  // Contacts nobody yet.
  static Result<std::unique_ptr<Cluster>> open(const ClusterFile& file,
                                               const TransportOptions& transport = {});

  // Also fetches the catalog.
  static Result<std::unique_ptr<Cluster>> connect(const ClusterFile& file,
                                                  Duration patience = kCommandPatience,
                                                  const TransportOptions& transport = {});

  [[nodiscard]] EventLoop& loop() const { return *loop_; }
  [[nodiscard]] LoopPool& loops() { return transports_.loops(); }
  [[nodiscard]] MetaClient& meta() { return meta_; }
  [[nodiscard]] StoreClient& stores() { return stores_; }
  [[nodiscard]] CatalogWatcher& watcher() { return watcher_; }
  [[nodiscard]] const wire::CatalogData& catalog() const { return watcher_.catalog(); }

 private:
  Cluster(std::unique_ptr<EventLoop> loop, const ClusterFile& file,
          const TransportOptions& transport);

  std::unique_ptr<EventLoop> loop_;
  Transports transports_;
  MetaClient meta_;
  StoreClient stores_;
  CatalogWatcher watcher_;
};

}  // namespace stokefs
