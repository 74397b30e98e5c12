#include "client/catalog_watcher.h"

#include "core/log.h"

namespace stokefs {
namespace {

constexpr Duration kWatchPatience = 3 * meta_rpc::kLongestWatch;
constexpr Duration kWatchPause = 250ms;
constexpr Duration kHealthPause = 50ms;

}  // namespace

Result<void> CatalogWatcher::fetch(Duration patience) {
  return clients_.loop().await<void>([&](auto done) { fetch(patience, done); });
}

void CatalogWatcher::fetch(Duration patience, Callback<void> done) {
  clients_.meta().call(
      meta_rpc::kWatch, {}, Clock::now() + patience,
      lifetime_.guard([this, done = std::move(done)](Result<Reply<wire::CatalogData>> reply) {
        if (reply) {
          adopt(std::move(reply->body));
          done({});
        } else if (reply.error().code == Errc::timed_out && clients_.meta().knows_several()) {
          done(reply.error().with_remedy(
              "No metadata service leads unless most of etcd's members run. See: stokefs status"));
        } else if (reply.error().code == Errc::timed_out) {
          done(
              reply.error().with_remedy("See that it runs (stokefs up, or stokefs meta), or "
                                        "name another cluster with --cluster or STOKEFS_CLUSTER."));
        } else {
          done(reply.error());
        }
      }));
}

Result<void> CatalogWatcher::await_health(Duration patience) {
  for (const Deadline end = Clock::now() + patience;
       catalog_->health_is_unknown && Clock::now() < end;) {
    clients_.loop().run_for(kHealthPause);
    TRY(fetch(kCommandPatience));
  }
  return {};
}

void CatalogWatcher::adopt(wire::CatalogData catalog) {
  catalog_ = std::make_shared<const wire::CatalogData>(std::move(catalog));
  clients_.meta().learn_of(catalog_->services);
  clients_.stores().set_addresses(catalog_->stores);
}

void CatalogWatcher::watch(Action on_catalog) {
  if (!std::exchange(on_catalog_, std::move(on_catalog))) {
    poll();
  }
}

void CatalogWatcher::poll() {
  clients_.meta().call(meta_rpc::kWatch, {.known = catalog_->revision},
                       Clock::now() + kWatchPatience,
                       lifetime_.guard([this](Result<Reply<wire::CatalogData>> reply) {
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
                       }));
}

}  // namespace stokefs
