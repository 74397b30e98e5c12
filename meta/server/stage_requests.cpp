// The requests that make a version.
#include <set>

#include "meta/server/requests.h"

namespace stokefs {
namespace {

Result<wire::LeaseData> begin_upload(MetaState& state, wire::UploadData upload,
                                     const Rights& rights) {
  if (state.versions.is_uploading(upload.id)) {
    return state.versions.begin(upload);
  }
  upload.replicas = upload.replicas == 0 ? state.default_replicas : upload.replicas;
  upload.owner = rights.owner;
  TRY(state.owners.check_may_stage(rights));
  if (upload.stored_bytes > 0) {
    TRY(state.retention.make_room(
        {.stored_bytes = upload.stored_bytes, .replicas = upload.replicas}, rights));
  }
  if (state.grants.has_prefix_of(upload.name)) {
    state.grants.touch();
  }
  return state.versions.begin(upload);
}

Result<wire::PublishedData> publish(MetaState& state, const wire::PublishRequestData& request) {
  const wire::VersionInfoData version = TRY(state.versions.publish(request));
  TRY(state.loads.on_publication(version.id));
  state.copies.on_publication();
  state.catalog.announce_change();
  wire::PublishedData published{.number = version.number,
                                .replicas = version.replicas,
                                .is_unchanged = version.id != request.upload};
  const std::set<Id> used = state.retention.uses().in_use();
  for (const wire::VersionInfoData& older : state.versions.published()) {
    if (older.name == version.name && older.number < version.number && !published.is_unchanged) {
      published.replaced_in_use = used.contains(older.id) ? older.number : 0;
    }
  }
  return published;
}

Result<wire::PlacementsData> allocate(MetaState& state, const wire::AllocateRequestData& request,
                                      const Rights& rights) {
  TRY(check_blob_count(request.blobs.size()));
  const wire::LeaseData lease = TRY(state.versions.renew(request.upload));
  const BlobRecord model{.owner = lease.dataset,
                         .replicas = state.versions.replicas_of(request.upload),
                         .upload = request.upload,
                         .payer = rights.owner};
  const Allowance allowance = state.owners.allowance(rights, model.replicas);
  // A lost part of the index would hide files that other stores still have. With three stores, one
  // can be retired all the same.
  const auto in_service = std::ranges::count_if(
      state.stores.list(), [&](const auto& store) { return state.stores.is_in_service(store.id); });
  if (request.is_index && model.replicas == 1 && in_service >= 3) {
    BlobRecord doubled = model;
    doubled.replicas = 2;
    if (auto placed = state.copies.allocate(request, doubled, allowance)) {
      return placed;
    }
  }
  return state.copies.allocate(request, model, allowance);
}

Result<void> abort_upload(MetaState& state, const wire::AbortRequestData& request) {
  // An upload that was published while its reply was lost stays published.
  if (!state.versions.is_uploading(request.version)) {
    return {};
  }
  if (request.park && !TRY(state.blobs.blobs_of(request.version, 1)).empty()) {
    state.versions.leases().park(request.version);
    return {};
  }
  if (!request.park && !request.reason.empty()) {
    state.versions.leases().fail_other_parts(request.version, request.reason);
  }
  return state.versions.drop({request.version});
}

void serve_sharing(RpcServer& server, MetaState& state) {
  server.handle(
      meta_rpc::kListUploads, [&state](const auto& request, const Buffer&, const auto& exchange) {
        exchange->reply(
            state.authorizer.shown(state.versions.leases().list(request.name), exchange->peer()));
      });
  server.handle(meta_rpc::kGetReceipts,
                [&state](const auto& request, const Buffer&, const auto& exchange) {
                  if (state.versions.reaper().has(request.holder)) {
                    exchange->reply(Result(wire::ReceiptsData()));
                  } else if (request.borrower.empty()) {
                    exchange->reply(state.receipts.get(request));
                  } else if (const auto renewed = state.versions.renew(request.borrower)) {
                    reply_when_durable(state.syncer, exchange, state.receipts.get(request));
                  } else {
                    exchange->refuse(renewed.error());
                  }
                });
  server.handle(
      meta_rpc::kPutReceipts, [&state](const auto& request, const Buffer&, const auto& exchange) {
        const Result<void> counted = check_blob_count(request.receipts.size());
        exchange->set_urgency(request.is_unawaited ? ReplyUrgency::none : ReplyUrgency::soon);
        exchange->reply(empty_reply(counted ? state.receipts.put(request.receipts) : counted));
      });
  server.answer(meta_rpc::kListHeld, [&state](const auto& request) -> Result<wire::HeldBlobsData> {
    TRY(state.versions.renew(request.upload));
    return wire::HeldBlobsData{.blobs = TRY(state.blobs.blobs_of(
                                   request.upload, meta_rpc::kMaxBlobsPerRequest, request.after))};
  });
  server.answer(meta_rpc::kRelease, [&state](const auto& request) -> Result<wire::EmptyData> {
    TRY(check_blob_count(request.blobs.size()));
    TRY(state.versions.renew(request.upload));
    // A store must not delete what a power cut could make this database refer to again.
    return empty_reply(state.blobs.give_up(request.upload, request.blobs, Durability::synced));
  });
  server.handle(
      meta_rpc::kPutMembers, [&state](const auto& page, const Buffer&, const auto& exchange) {
        reply_when_durable(state.syncer, exchange, empty_reply(state.versions.put_members(page)));
      });
  server.answer(meta_rpc::kGetMembers, [&state](const auto& page) {
    return state.versions.members(page.upload, page.number);
  });
}

}  // namespace

void serve_stages(RpcServer& server, MetaState& state) {
  server.answer(meta_rpc::kCheckUpload, [&state](const auto& upload) -> Result<wire::LeaseData> {
    TRY(state.versions.check(upload));
    return wire::LeaseData{.replicas =
                               upload.replicas == 0 ? state.default_replicas : upload.replicas};
  });
  answer_by_rights(server, state.grants, meta_rpc::kBeginUpload,
                   std::bind_front(begin_upload, std::ref(state)));
  server.answer(meta_rpc::kRenewUpload, [&state](const auto& request) -> Result<wire::EmptyData> {
    TRY(state.versions.leases().renew(request.version))->report = request;
    return wire::EmptyData();
  });
  server.handle(meta_rpc::kAllocate, [&state](const auto& request, const Buffer&,
                                              const auto& exchange) {
    exchange->set_urgency(urgency_of(request));
    const auto rights = state.grants.rights_of(exchange->peer().grant);
    if (!rights) {
      exchange->refuse(rights.error());
    } else if (state.loads.has(request.upload) && state.versions.find(request.upload) != nullptr &&
               check_blob_count(request.blobs.size())) {
      reply_when_durable(
          state.syncer, exchange,
          state.loads.allocate(
              request, (*rights)->owner,
              state.owners.allowance(**rights, state.versions.find(request.upload)->replicas)));
    } else {
      exchange->reply(allocate(state, request, **rights));
    }
  });
  server.handle(meta_rpc::kPutSegment, [&state](const auto& request, const Buffer& bytes,
                                                const auto& exchange) {
    reply_when_durable(
        state.syncer, exchange,
        empty_reply(state.versions.put_segment(request.version, request.number, bytes)));
  });
  server.answer(meta_rpc::kPublish,
                [&state](const auto& request) { return publish(state, request); });
  server.answer(meta_rpc::kAbortUpload, [&state](const auto& request) {
    return empty_reply(abort_upload(state, request));
  });
  server.answer(meta_rpc::kMoveIndex, [&state](const auto& request) {
    return empty_reply(state.versions.move_index(request));
  });
  serve_sharing(server, state);
}

}  // namespace stokefs
