// Keeps a process's copy of the catalog, and with it the stores' addresses. Belongs to one event
// loop.
#pragma once

#include "client/clients.h"

namespace stokefs {

// A catalog never changes once it has been heard, so any thread may keep and read it.
using SharedCatalog = std::shared_ptr<const wire::CatalogData>;

class CatalogWatcher {
 public:
  explicit CatalogWatcher(Clients& clients) : clients_(clients), retry_(clients.loop()) {}

  // The last one heard; its revision is empty before the first. The reference lasts until the next.
  [[nodiscard]] const wire::CatalogData& catalog() const { return *catalog_; }
  [[nodiscard]] SharedCatalog shared_catalog() const { return catalog_; }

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

  Clients& clients_;
  SharedCatalog catalog_ = std::make_shared<const wire::CatalogData>();
  Action on_catalog_;
  Result<void> contact_;
  Timer retry_;
  Lifetime lifetime_;
};

}  // namespace stokefs
