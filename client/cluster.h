// A process's connection to a cluster: its event loop, its clients, and the catalog.
// For one thread. Whatever uses it is destroyed first.
#pragma once

#include "meta/protocol/meta_client.h"
#include "store/client/store_client.h"

namespace stokefs {

// How long a command waits for a metadata service that may be restarting.
constexpr Duration kCommandPatience = 5s;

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
  [[nodiscard]] MetaClient& meta() { return meta_; }
  [[nodiscard]] StoreClient& stores() { return stores_; }

  // The last one heard; its revision is empty before the first.
  [[nodiscard]] const wire::CatalogData& catalog() const { return catalog_; }
  Result<void> fetch_catalog(Duration patience);
  void fetch_catalog(Duration patience, Callback<void> done);

  // Waits a little for a service that has just started to find out the versions' health.
  Result<void> await_health(Duration patience = kCommandPatience);

  // Keeps the catalog, and with it the stores' addresses, fresh from now on.
  void watch(Action on_catalog = [] {});

  // An error while that fails.
  [[nodiscard]] const Result<void>& contact() const { return contact_; }

 private:
  Cluster(std::unique_ptr<EventLoop> loop, const ClusterFile& file,
          const TransportOptions& transport);

  void adopt(wire::CatalogData catalog);
  void poll();

  std::unique_ptr<EventLoop> loop_;
  Transports transports_;
  MetaClient meta_;
  StoreClient stores_;
  wire::CatalogData catalog_;
  Action on_catalog_;
  Result<void> contact_;
  Timer retry_;
};

}  // namespace stokefs
