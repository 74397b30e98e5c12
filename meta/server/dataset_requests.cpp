// The requests that read, keep and remove datasets.
#include <algorithm>

#include "meta/protocol/segment.h"
#include "meta/server/requests.h"

namespace stokefs {
namespace {

// Only those who may read a version learn the keys of its loaders.
Result<wire::PlacementsData> locate(const MetaState& state, std::span<const Id> blobs,
                                    const Peer* reader) {
  wire::PlacementsData placements;
  for (const Id& blob : blobs) {
    const Id planner = state.blobs.planner_of(blob);
    const bool names_loader =
        reader != nullptr && !planner.empty() && state.authorizer.may_read(*reader, planner);
    TRY(state.loads.place(blob, names_loader, placements));
  }
  return placements;
}

// What can be fetched again goes first, but not for a stage that would not fit anyway.
Result<wire::RoomData> make_room(MetaState& state, wire::RoomRequestData request,
                                 const Rights& rights) {
  if (request.replicas == 0) {
    return state.retention.make_room(request, rights);
  }
  const Allowance allowance = state.owners.allowance(rights, request.replicas);
  const uint64_t allowed_bytes = allowance.bytes / request.replicas;
  const Id only_of =
      allowance.is_grant_limit && allowed_bytes < request.stored_bytes ? rights.owner : Id();
  const uint64_t evictable_bytes = state.loads.evictable_bytes(only_of) / request.replicas;
  const auto fits = [&](uint64_t bytes) {
    return state.retention.will_fit(bytes, request.replicas, rights);
  };
  if (evictable_bytes == 0 ||
      (request.is_short ? state.stores.is_deleting() || fits(kEvictedAtOnceBytes)
                        : fits(request.stored_bytes))) {
    return state.retention.make_room(request, rights);
  }
  const uint64_t rest = minus_or_zero(request.stored_bytes, evictable_bytes);
  if (request.only_ask ||
      !(request.is_short || (request.evict && rights.are_unlimited()) || fits(rest))) {
    request.stored_bytes = rest;
    return state.retention.make_room(request, rights);
  }
  const uint64_t lacking_bytes =
      minus_or_zero(request.stored_bytes,
                    std::min(state.stores.room_bytes(request.replicas).value_or(0), allowed_bytes));
  if (TRY(state.loads.evict(
          request.is_short ? kEvictedAtOnceBytes : lacking_bytes * request.replicas, only_of))) {
    return fail(Errc::unavailable, "it is evicting data that can be fetched again");
  }
  return state.retention.make_room(request, rights);
}

Result<wire::PlacementsData> placements(const MetaState& state,
                                        const wire::SegmentRequestData& request,
                                        const Buffer& bytes) {
  const Segment segment = TRY(Segment::open(bytes, request.version, request.number));
  std::vector<Id> blobs(segment.blob_count());
  std::ranges::generate(blobs, [&, next = size_t{0}]() mutable { return segment.blob(next++); });
  return locate(state, blobs, nullptr);
}

void serve_readers(RpcServer& server, MetaState& state) {
  server.handle(meta_rpc::kWatch,
                [&state](const auto& request, const Buffer&, const auto& exchange) {
                  state.catalog.watch(request.known, exchange);
                });
  server.answer(meta_rpc::kGetManifest,
                [&state](const auto& request) { return state.versions.manifest(request.version); });
  server.handle(meta_rpc::kGetSegment,
                [&state](const auto& request, const Buffer&, const auto& exchange) {
                  if (const auto bytes = state.versions.segment(request.version, request.number)) {
                    exchange->reply(placements(state, request, *bytes), {*bytes});
                  } else {
                    exchange->refuse(bytes.error());
                  }
                });
  server.handle(meta_rpc::kLocate, [&state](const auto& request, const Buffer&,
                                            const auto& exchange) {
    const Result<void> counted = check_blob_count(request.blobs.size());
    exchange->reply(counted ? locate(state, request.blobs, &exchange->peer()) : counted.error());
  });
  answer_by_rights(server, state.grants, meta_rpc::kUse,
                   [&state](const wire::UseRequestData& report, const Rights& rights) {
                     state.retention.uses().hear(report, rights.record.id);
                     if (report.versions.empty()) {
                       state.cohorts.forget(report.client);
                     }
                     return wire::EmptyData();
                   });
  server.handle(
      meta_rpc::kReportPass, [&state](const auto& report, const Buffer&, const auto& exchange) {
        exchange->reply(Result(wire::CohortData{
            .mounts = state.cohorts.hear(report, exchange->peer().slurm_job(), Clock::now()),
            .spare_bytes_per_s = state.stores.spare_bytes_per_s()}));
      });
  server.handle(meta_rpc::kJoinSwarm,
                [&state](const auto& request, const Buffer&, const auto& exchange) {
                  state.swarms.join(request, exchange);
                });
}

void serve_retention(RpcServer& server, MetaState& state) {
  server.answer(meta_rpc::kRemove, [&state](const auto& request) -> Result<wire::EmptyData> {
    TRY(state.retention.remove(request));
    state.catalog.announce_change();
    return wire::EmptyData();
  });
  answer_by_rights(server, state.grants, meta_rpc::kMakeRoom,
                   [&state](const auto& request, const Rights& rights) {
                     auto room = make_room(state, request, rights);
                     if (room && !request.only_ask && !room->evicted.empty()) {
                       state.catalog.announce_change();
                     }
                     return room;
                   });
  server.answer(meta_rpc::kKeep, [&state](const auto& request) -> Result<wire::VersionInfoData> {
    TRY(state.copies.check_whole(request.version));
    const wire::VersionInfoData kept = TRY(state.retention.keep(request));
    if (kept.number > 1) {  // Its stager may have been reading an older one.
      state.catalog.announce_change();
    }
    return kept;
  });
  server.answer(meta_rpc::kPin,
                [&state](const auto& request) { return state.retention.pin(request); });
}

}  // namespace

void serve_datasets(RpcServer& server, MetaState& state) {
  serve_readers(server, state);
  serve_retention(server, state);
}

}  // namespace stokefs
