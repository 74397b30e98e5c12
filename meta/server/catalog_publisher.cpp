#include "meta/server/catalog_publisher.h"

#include <set>

namespace stokefs {

wire::CatalogData CatalogPublisher::current() const {
  wire::CatalogData catalog{
      .revision = revision_,
      .versions = parts_.versions.published(),
      .stores = parts_.stores.list(),
      .ailing = parts_.copies.ailing(),
      .health_is_unknown = !parts_.copies.has_surveyed() &&
                           !(parts_.versions.published().empty() && parts_.volumes.all().empty()),
      .services = services_,
      .moving_bytes = parts_.copies.rebalancer().remaining_bytes(),
      .is_rebalancing = parts_.copies.rebalancer().is_under_way()};
  const std::set<Id> used = parts_.retention.uses().in_use();
  for (const wire::VersionInfoData& version : catalog.versions) {
    if (used.contains(version.id)) {
      catalog.in_use.push_back(version.id);
    }
  }
  return catalog;
}

void CatalogPublisher::watch(const Id& known, const std::shared_ptr<Exchange>& exchange) {
  if (known == revision_) {
    watchers_.push_back({exchange, Clock::now() + meta_rpc::kLongestWatch});
  } else {
    exchange->reply(parts_.authorizer.shown(current(), exchange->peer()));
  }
}

void CatalogPublisher::announce_change() {
  revision_ = Id::random();
  answer_watchers(Deadline::max());
}

void CatalogPublisher::answer_watchers(Deadline due_by) {
  if (watchers_.empty() || watchers_.front().answer_by > due_by) {
    return;
  }
  const Result<wire::CatalogData> catalog = current();
  for (; !watchers_.empty() && watchers_.front().answer_by <= due_by; watchers_.pop_front()) {
    Exchange& exchange = *watchers_.front().exchange;
    if (exchange.peer().grant.empty()) {
      exchange.reply(catalog);
    } else {
      exchange.reply(parts_.authorizer.shown(*catalog, exchange.peer()));
    }
  }
}

}  // namespace stokefs
