// Puts together what a process needs to use a cluster: an event loop, that loop's clients, and a
// watcher of the catalog. Give a part that needs no catalog just the clients. Whatever uses it is
// destroyed first.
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
  [[nodiscard]] Clients& clients() { return clients_; }
  [[nodiscard]] MetaClient& meta() { return clients_.meta(); }
  [[nodiscard]] StoreClient& stores() { return clients_.stores(); }
  [[nodiscard]] CatalogWatcher& watcher() { return watcher_; }
  [[nodiscard]] const wire::CatalogData& catalog() const { return watcher_.catalog(); }

 private:
  Cluster(std::unique_ptr<EventLoop> loop, const ClusterFile& file,
          const TransportOptions& transport);

  std::unique_ptr<EventLoop> loop_;
  Clients clients_;
  CatalogWatcher watcher_;
};

}  // namespace stokefs
