// What the metadata service answers to each request about datasets, stores and grants.
#include <algorithm>
#include <set>

#include "core/log.h"
#include "meta/database/history.h"
#include "meta/protocol/segment.h"
#include "meta/server/meta_service.h"

namespace stokefs {
namespace {

Result<wire::EmptyData> empty_reply(const Result<void>& outcome) {
  TRY(Result<void>(outcome));
  return wire::EmptyData();
}

Result<void> check_count(size_t blobs) {
  if (blobs > meta_rpc::kMaxBlobsPerRequest) {
    return fail(Errc::invalid, "a request may name at most {} blobs",
                meta_rpc::kMaxBlobsPerRequest);
  }
  return {};
}

}  // namespace

template <class Response>
void MetaService::reply_when_durable(const std::shared_ptr<Exchange>& exchange,
                                     const Result<Response>& response) {
  syncer_.when_durable([exchange, response](const Result<void>& synced) {
    exchange->reply(synced ? response : synced.error());
  });
}

void MetaService::serve_stores() {
  server_.handle(meta_rpc::kHeartbeat,
                 [this](const auto& request, const Buffer&, const auto& exchange) {
                   const Result<wire::OrdersData> orders = hear(request);
                   if (!orders || orders->doomed.empty()) {
                     exchange->reply(orders);
                     return;
                   }
                   // No power cut may bring back a file whose blobs have been deleted.
                   reply_when_durable(exchange, orders);
                 });
  server_.answer(meta_rpc::kInventory,
                 [this](const auto& inventory) { return copies_.compare(inventory); });
  server_.answer(meta_rpc::kOrphans,
                 [this](const auto& orphans) { return copies_.collect(orphans); });
}

void MetaService::serve_tenants() {
  authorizer_.guard(server_);
  server_.answer(meta_rpc::kGrant,
                 [this](const auto& grant) { return empty_reply(grants_.add(grant)); });
  server_.answer(meta_rpc::kRevoke, [this](const auto& request) {
    return empty_reply(grants_.revoke(request.grant));
  });
  server_.answer(meta_rpc::kListGrants, [this](const auto&) {
    wire::GrantsData reply{.grants = grants_.list(), .lagging = stores_.list()};
    std::erase_if(reply.lagging, [this](const auto& store) { return !grants_.may_lag(store.id); });
    return reply;
  });
  server_.answer(meta_rpc::kGetAccess,
                 [this](const auto& request) { return grants_.access(request.known); });
  server_.answer(meta_rpc::kCheckPut,
                 [this](const auto& put) { return empty_reply(authorizer_.check_put(put)); });
  server_.handle(meta_rpc::kAgree,
                 [this](const auto& request, const Buffer&, const auto& exchange) {
                   exchange->reply(jobs_.agree(request, exchange->peer().grant));
                 });
}

void MetaService::serve_readers() {
  server_.handle(meta_rpc::kWatch,
                 [this](const auto& request, const Buffer&, const auto& exchange) {
                   if (request.known == revision_) {
                     watchers_.push_back({exchange, Clock::now() + meta_rpc::kLongestWatch});
                   } else {
                     exchange->reply(authorizer_.shown(catalog(), exchange->peer()));
                   }
                 });
  server_.answer(meta_rpc::kGetManifest,
                 [this](const auto& request) { return versions_.manifest(request.version); });
  server_.handle(meta_rpc::kGetSegment,
                 [this](const auto& request, const Buffer&, const auto& exchange) {
                   if (const auto bytes = versions_.segment(request.version, request.number)) {
                     exchange->reply(placements(request, *bytes), {*bytes});
                   } else {
                     exchange->refuse(bytes.error());
                   }
                 });
  server_.answer(meta_rpc::kLocate, [this](const auto& request) -> Result<wire::PlacementsData> {
    TRY(check_count(request.blobs.size()));
    return locate(request.blobs);
  });
  server_.answer(meta_rpc::kUse, [this](const wire::UseRequestData& report) {
    retention_.uses().hear(report);
    if (report.versions.empty()) {
      cohorts_.forget(report.client);
    }
    return wire::EmptyData();
  });
  server_.handle(
      meta_rpc::kReportPass, [this](const auto& report, const Buffer&, const auto& exchange) {
        exchange->reply(Result(
            wire::CohortData{.mounts = cohorts_.hear(report, exchange->peer().job, Clock::now()),
                             .spare_bytes_per_s = stores_.spare_bytes_per_s()}));
      });
}

void MetaService::serve_stages() {
  server_.answer(meta_rpc::kCheckUpload, [this](const auto& upload) -> Result<wire::LeaseData> {
    TRY(versions_.check(upload));
    return wire::LeaseData{.replicas = upload.replicas == 0 ? default_replicas_ : upload.replicas};
  });
  server_.answer(meta_rpc::kBeginUpload,
                 [this](const auto& upload) { return begin_upload(upload); });
  server_.answer(meta_rpc::kRenewUpload, [this](const auto& request) -> Result<wire::EmptyData> {
    TRY(versions_.leases().renew(request.version))->report = request;
    return wire::EmptyData();
  });
  server_.answer(meta_rpc::kAllocate, [this](const auto& request) -> Result<wire::PlacementsData> {
    TRY(check_count(request.blobs.size()));
    const wire::LeaseData lease = TRY(versions_.renew(request.upload));
    return copies_.allocate(request.blobs, {.owner = lease.dataset,
                                            .replicas = versions_.replicas_of(request.upload),
                                            .upload = request.upload});
  });
  server_.handle(meta_rpc::kPutSegment, [this](const auto& request, const Buffer& bytes,
                                               const auto& exchange) {
    reply_when_durable(exchange,
                       empty_reply(versions_.put_segment(request.version, request.number, bytes)));
  });
  server_.answer(meta_rpc::kPublish, [this](const auto& request) { return publish(request); });
  server_.answer(meta_rpc::kAbortUpload,
                 [this](const auto& request) { return empty_reply(abort_upload(request)); });
}

void MetaService::serve_sharing() {
  server_.handle(
      meta_rpc::kListUploads, [this](const auto& request, const Buffer&, const auto& exchange) {
        exchange->reply(authorizer_.shown(versions_.leases().list(request.name), exchange->peer()));
      });
  server_.handle(meta_rpc::kGetReceipts,
                 [this](const auto& request, const Buffer&, const auto& exchange) {
                   if (versions_.reaper().has(request.holder)) {
                     exchange->reply(Result(wire::ReceiptsData()));
                   } else if (request.borrower.empty()) {
                     exchange->reply(receipts_.get(request));
                   } else if (const auto renewed = versions_.renew(request.borrower)) {
                     reply_when_durable(exchange, receipts_.get(request));
                   } else {
                     exchange->refuse(renewed.error());
                   }
                 });
  server_.answer(meta_rpc::kPutReceipts, [this](const auto& request) -> Result<wire::EmptyData> {
    TRY(check_count(request.receipts.size()));
    return empty_reply(receipts_.put(request.receipts));
  });
  server_.answer(meta_rpc::kRelease, [this](const auto& request) -> Result<wire::EmptyData> {
    TRY(check_count(request.blobs.size()));
    TRY(versions_.renew(request.upload));
    return empty_reply(receipts_.release(request));
  });
  server_.handle(meta_rpc::kPutMembers,
                 [this](const auto& page, const Buffer&, const auto& exchange) {
                   reply_when_durable(exchange, empty_reply(versions_.put_members(page)));
                 });
  server_.answer(meta_rpc::kGetMembers,
                 [this](const auto& page) { return versions_.members(page.upload, page.number); });
}

void MetaService::serve_retention() {
  server_.answer(meta_rpc::kRemove, [this](const auto& request) -> Result<wire::EmptyData> {
    TRY(retention_.remove(request));
    announce_change();
    return wire::EmptyData();
  });
  server_.answer(meta_rpc::kMakeRoom, [this](const auto& request) {
    auto room = retention_.make_room(request);
    if (room && !request.only_ask && !room->evicted.empty()) {
      announce_change();
    }
    return room;
  });
  server_.answer(meta_rpc::kKeep, [this](const auto& request) -> Result<wire::VersionInfoData> {
    TRY(copies_.check_whole(request.version));
    const wire::VersionInfoData kept = TRY(retention_.keep(request));
    if (kept.number > 1) {  // Its stager may have been reading an older one.
      announce_change();
    }
    return kept;
  });
  server_.answer(meta_rpc::kPin, [this](const auto& request) { return retention_.pin(request); });
}

wire::CatalogData MetaService::catalog() const {
  wire::CatalogData catalog{
      .revision = revision_,
      .versions = versions_.published(),
      .stores = stores_.list(),
      .ailing = copies_.ailing(),
      .health_is_unknown =
          !copies_.has_surveyed() && !(versions_.published().empty() && volumes_.all().empty())};
  const std::set<Id> used = retention_.uses().in_use();
  for (const wire::VersionInfoData& version : catalog.versions) {
    if (used.contains(version.id)) {
      catalog.in_use.push_back(version.id);
    }
  }
  return catalog;
}

Result<wire::PlacementsData> MetaService::placements(const wire::SegmentRequestData& request,
                                                     const Buffer& bytes) const {
  const Segment segment = TRY(Segment::open(bytes, request.version, request.number));
  std::vector<Id> blobs(segment.blob_count());
  std::ranges::generate(blobs, [&, next = size_t{0}]() mutable { return segment.blob(next++); });
  return locate(blobs);
}

Result<wire::PlacementsData> MetaService::locate(std::span<const Id> blobs) const {
  wire::PlacementsData placements;
  for (const Id& blob : blobs) {
    placements.blobs.push_back({.stores = TRY(blobs_.stores_of(blob))});
  }
  return placements;
}

Result<wire::LeaseData> MetaService::begin_upload(wire::UploadData upload) {
  upload.replicas = upload.replicas == 0 ? default_replicas_ : upload.replicas;
  if (!versions_.is_uploading(upload.id) && upload.stored_bytes > 0) {
    TRY(retention_.make_room({.stored_bytes = upload.stored_bytes, .replicas = upload.replicas}));
  }
  return versions_.begin(upload);
}

Result<wire::PublishedData> MetaService::publish(const wire::PublishRequestData& request) {
  const wire::VersionInfoData version = TRY(versions_.publish(request));
  copies_.on_publication();
  announce_change();
  wire::PublishedData published{.number = version.number,
                                .replicas = version.replicas,
                                .is_unchanged = version.id != request.upload};
  const std::set<Id> used = retention_.uses().in_use();
  for (const wire::VersionInfoData& older : versions_.published()) {
    if (older.name == version.name && older.number < version.number && !published.is_unchanged) {
      published.replaced_in_use = used.contains(older.id) ? older.number : 0;
    }
  }
  return published;
}

Result<void> MetaService::abort_upload(const wire::AbortRequestData& request) {
  // An upload that was published while its reply was lost stays published.
  if (!versions_.is_uploading(request.version)) {
    return {};
  }
  if (request.park && !TRY(blobs_.blobs_of(request.version, 1)).empty()) {
    versions_.leases().park(request.version);
    return {};
  }
  if (!request.park && !request.reason.empty()) {
    versions_.leases().fail_other_parts(request.version, request.reason);
  }
  return versions_.drop({request.version});
}

Result<wire::OrdersData> MetaService::hear(const wire::HeartbeatData& heartbeat) {
  if (!heartbeat.cluster.empty() && heartbeat.cluster != cluster_) {
    return fail(Errc::conflict,
                "it belongs to another cluster.\n"
                "Give it that cluster's file, or give this cluster a store with an empty --dir.");
  }
  if (heartbeat.cluster.empty()) {
    // A store gets no blobs until it has recorded which cluster they belong to.
    return wire::OrdersData{.cluster = cluster_};
  }
  TRY(Address::parse(heartbeat.address));
  TRY(check_mark(heartbeat));
  if (TRY(stores_.hear(heartbeat))) {
    on_stores_changed();
  }
  grants_.hear(heartbeat.store, heartbeat.access);
  TRY(blobs_.forget(heartbeat.store, heartbeat.deleted));
  auto tasks = TRY(copies_.hear(heartbeat.store, heartbeat.reports));
  return wire::OrdersData{.cluster = cluster_,
                          .doomed = TRY(blobs_.doomed(heartbeat.store)),
                          .mark = TRY(last_mark(*database_)),
                          .tasks = std::move(tasks),
                          .visit = stores_.visit_of(heartbeat.store),
                          .access = grants_.revision()};
}

Result<void> MetaService::check_mark(const wire::HeartbeatData& heartbeat) {
  if (TRY(knows_mark(*database_, heartbeat.mark))) {
    return {};
  }
  log::warning(
      "the store at {} has met a later state of this database; blobs that are unknown here stay",
      heartbeat.address);
  TRY(versions_.abandon_inherited_uploads());
  TRY(scratch_.abandon_inherited_sessions());
  TRY(retention_.restart_expiry());
  // With a new mark the store can show the same to another copy of this database.
  Batch batch;
  add_mark(batch);
  return database_->write(batch, Durability::synced);
}

Result<wire::RetirementData> MetaService::retire(const wire::RetireRequestData& request) {
  if (!stores_.is_settled()) {
    return fail(Errc::unavailable, "it has yet to hear from its stores");
  }
  if (!request.only_ask && TRY(stores_.set_leaving(request.store, request.leaving))) {
    on_stores_changed();
  }
  wire::RetirementData state = TRY(copies_.retirement(request.store, stores_changed_));
  if (state.remaining_bytes > 0 && !state.is_cancelled) {
    TRY(retention_.drop_idle_uploads());
  }
  if (state.remaining_bytes == 0) {
    // The store may be wiped now, so where its copies have gone must be durable.
    TRY(database_->sync());
  }
  return state;
}

}  // namespace stokefs
