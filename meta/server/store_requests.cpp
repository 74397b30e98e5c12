// The requests from stores, and about them.
#include "core/log.h"
#include "meta/database/history.h"
#include "meta/server/requests.h"

namespace stokefs {
namespace {

Result<void> check_mark(MetaState& state, const wire::HeartbeatData& heartbeat) {
  if (TRY(knows_mark(state.database, heartbeat.mark))) {
    return {};
  }
  log::warning(
      "the store at {} has met a later state of this database; blobs that are unknown here stay",
      heartbeat.address);
  TRY(state.versions.abandon_inherited_uploads());
  TRY(state.volume_service.abandon_inherited_sessions());
  TRY(state.retention.restart_expiry());
  // With a new mark the store can show the same to another copy of this database.
  Batch batch;
  add_mark(batch);
  return state.database.write(batch, Durability::synced);
}

Result<wire::OrdersData> hear(MetaState& state, const wire::HeartbeatData& heartbeat) {
  if (!heartbeat.cluster.empty() && heartbeat.cluster != state.cluster) {
    return fail(Errc::conflict,
                "it belongs to another cluster.\n"
                "Give it that cluster's file, or give this cluster a store with an empty --dir.");
  }
  if (heartbeat.cluster.empty()) {
    // A store gets no blobs until it has recorded which cluster they belong to.
    return wire::OrdersData{.cluster = state.cluster};
  }
  TRY(Address::parse(heartbeat.address));
  TRY(check_mark(state, heartbeat));
  if (TRY(state.stores.hear(heartbeat))) {
    state.on_stores_changed();
  }
  state.grants.hear(heartbeat.store, heartbeat.access);
  TRY(state.blobs.forget(heartbeat.store, heartbeat.deleted));
  auto tasks = TRY(state.copies.hear(heartbeat.store, heartbeat.reports));
  const std::vector<Id> doomed = TRY(state.blobs.doomed(heartbeat.store));
  std::vector<Id> may_return = doomed;
  std::erase_if(may_return, [&](const Id& blob) { return state.blobs.planner_of(blob).empty(); });
  return wire::OrdersData{.cluster = state.cluster,
                          .doomed = doomed,
                          .mark = TRY(last_mark(state.database)),
                          .tasks = std::move(tasks),
                          .visit = state.stores.visit_of(heartbeat.store),
                          .access = state.grants.revision(),
                          .may_return = may_return,
                          .services = state.catalog.services(),
                          .term = state.term};
}

Result<wire::RetirementData> retire(MetaState& state, const wire::RetireRequestData& request) {
  if (!state.stores.is_settled()) {
    return fail(Errc::unavailable, "it has yet to hear from its stores");
  }
  if (!request.only_ask && TRY(state.stores.set_leaving(request.store, request.leaving))) {
    state.on_stores_changed();
  }
  wire::RetirementData retirement =
      TRY(state.copies.retirement(request.store, state.stores_changed));
  if (retirement.remaining_bytes > 0 && !retirement.is_cancelled) {
    TRY(state.retention.drop_idle_uploads());
  }
  if (retirement.remaining_bytes == 0) {
    // The store may be wiped now, so where its copies have gone must be durable.
    TRY(state.database.sync());
  }
  return retirement;
}

}  // namespace

void serve_stores(RpcServer& server, MetaState& state) {
  server.handle(meta_rpc::kHeartbeat,
                [&state](const auto& request, const Buffer&, const auto& exchange) {
                  const Result<wire::OrdersData> orders = hear(state, request);
                  if (!orders || orders->doomed.empty()) {
                    exchange->reply(orders);
                    return;
                  }
                  // No power cut may bring back a file whose blobs have been deleted.
                  reply_when_durable(state.syncer, exchange, orders);
                });
  server.answer(meta_rpc::kInventory,
                [&state](const auto& inventory) { return state.copies.compare(inventory); });
  server.answer(meta_rpc::kOrphans,
                [&state](const auto& orphans) { return state.copies.collect(orphans); });
  server.answer(meta_rpc::kRetire,
                [&state](const auto& request) { return retire(state, request); });
}

}  // namespace stokefs
