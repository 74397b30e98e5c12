// One event loop's connections to a cluster's servers. It belongs to that loop, and shares only
// what never changes with any other: the cluster file and catalogs. Whatever uses it is destroyed
// first.
#pragma once

#include "meta/protocol/meta_client.h"
#include "store/client/store_client.h"

namespace stokefs {

// How long a command waits for a metadata service that may be restarting.
constexpr Duration kCommandPatience = 5s;

class Clients {
 public:
  // Contacts nobody yet. Calls to a store wait until a CatalogWatcher has found its address.
  Clients(EventLoop& loop, const ClusterFile& file, const TransportOptions& transport = {})
      : transports_(loop, transport),
        meta_(transports_.tcp(), file),
        stores_(transports_, meta_, file.credential) {}

  [[nodiscard]] EventLoop& loop() const { return transports_.loop(); }
  [[nodiscard]] LoopPool& loops() { return transports_.loops(); }
  [[nodiscard]] Transports& transports() { return transports_; }
  [[nodiscard]] MetaClient& meta() { return meta_; }
  [[nodiscard]] StoreClient& stores() { return stores_; }

 private:
  Transports transports_;
  MetaClient meta_;
  StoreClient stores_;
};

}  // namespace stokefs
