// Keeps a process's copy of the catalog, and with it the stores' addresses. Belongs to one event
// loop.
#pragma once

#include "meta/protocol/meta_client.h"
#include "store/client/store_client.h"

namespace stokefs {

// How long a command waits for a metadata service that may be restarting.
constexpr Duration kCommandPatience = 5s;

class CatalogWatcher {
 public:
  CatalogWatcher(EventLoop& loop, MetaClient& meta, StoreClient& stores)
      : loop_(loop), meta_(meta), stores_(stores), retry_(loop) {}

  // The last one heard; its revision is empty before the first.
  [[nodiscard]] const wire::CatalogData& catalog() const { return catalog_; }
  Result<void> fetch(Duration patience);
  void fetch(Duration patience, Callback<void> done);

  // Waits a little for a service that has just started to find out the versions' health.
  Result<void> await_health(Duration patience = kCommandPatience);

  // Keeps it fresh from now on.
  void watch(Action on_catalog = [] {});

  // An error while that fails.
  [[nodiscard]] const Result<void>& contact() const { return contact_; }

 private:
  void adopt(wire::CatalogData catalog);
  void poll();

  EventLoop& loop_;
  MetaClient& meta_;
  StoreClient& stores_;
  wire::CatalogData catalog_;
  Action on_catalog_;
  Result<void> contact_;
  Timer retry_;
  Lifetime lifetime_;
};

}  // namespace stokefs
