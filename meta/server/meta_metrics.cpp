// What the metadata service tells a monitoring system.
#include "meta/server/meta_service.h"

namespace stokefs {
namespace {

void describe_stores(const wire::CatalogData& catalog, Metrics& metrics) {
  for (const wire::StoreInfoData& store : catalog.stores) {
    if (!store.up && store.leaving != wire::Leaving::no && store.needed_bytes == 0) {
      continue;
    }
    const Metrics::Labels labels{{"store", store.address}};
    metrics.gauge("pool_store_up", "Whether the store is heard from", store.up, labels);
    metrics.gauge("pool_used_bytes", "What the store holds", store.used_bytes, labels);
    metrics.gauge("pool_capacity_bytes", "What the store may hold", store.capacity_bytes, labels);
  }
  wire::HealthData total;
  for (const wire::HealthData& each : catalog.ailing) {
    total.degraded_bytes += each.degraded_bytes;
    total.lost_bytes += each.lost_bytes;
  }
  metrics.gauge("pool_rebalancing_bytes", "About what rebalancing has left to move",
                catalog.moving_bytes);
  metrics.gauge("pool_degraded_bytes", "Data with too few copies", total.degraded_bytes);
  metrics.gauge("pool_lost_bytes", "Data with no copy on a store that is up", total.lost_bytes);
}

}  // namespace

Metrics MetaService::metrics() const {
  Metrics metrics;
  server_.describe(metrics);
  const wire::CatalogData current = state_.catalog.current();
  describe_stores(current, metrics);
  metrics.gauge("versions", "Versions of datasets", current.versions.size());
  metrics.gauge("versions_in_use", "Versions that are in use", current.in_use.size());
  metrics.gauge("stages", "Stages that are under way or interrupted",
                state_.versions.upload_count());
  metrics.gauge("grants", "Grants that have not ended", state_.grants.list().size());
  metrics.gauge("swarm_members", "Mounts that offer to share, once for each version or volume",
                state_.swarms.member_count());
  state_.volume_service.describe(metrics);
  metrics.health = failure_ ? Result<void>(*failure_) : last_tick_;
  return metrics;
}

}  // namespace stokefs
