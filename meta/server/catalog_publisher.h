// Makes the catalog, which lists the versions and the stores, and answers those who watch it as
// soon as it changes. Each sees only what its grant allows. Belongs to one event loop.
#pragma once

#include <list>

#include "meta/server/authorizer.h"
#include "meta/server/copy_keeper.h"
#include "meta/server/retention.h"

namespace stokefs {

class CatalogPublisher {
 public:
  struct Parts {
    const VersionTable& versions;
    const StoreTable& stores;
    const scratch::VolumeTable& volumes;
    const CopyKeeper& copies;
    const Retention& retention;
    const Authorizer& authorizer;
  };

  explicit CatalogPublisher(const Parts& parts) : parts_(parts) {}

  [[nodiscard]] wire::CatalogData current() const;

  // Answers at once, unless the watcher knows the present revision.
  void watch(const Id& known, const std::shared_ptr<Exchange>& exchange);
  void announce_change();

  // Of all metadata services. Empty for one that is alone.
  [[nodiscard]] const std::vector<std::string>& services() const { return services_; }
  void set_services(std::vector<std::string> addresses) {
    services_ = std::move(addresses);
    announce_change();
  }

  // Answers those who have waited long enough.
  void tick() { answer_watchers(Clock::now()); }

 private:
  struct Watcher {
    std::shared_ptr<Exchange> exchange;
    Deadline answer_by;
  };

  void answer_watchers(Deadline due_by);

  Parts parts_;
  std::vector<std::string> services_;
  Id revision_ = Id::random();
  std::list<Watcher> watchers_;  // In order of arrival.
};

}  // namespace stokefs
