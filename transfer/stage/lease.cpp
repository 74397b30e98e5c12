#include "transfer/stage/lease.h"

#include <algorithm>

namespace stokefs {

Result<void> Lease::begin() {
  if (has_begun_.exchange(true)) {
    return {};
  }
  const wire::LeaseData lease = TRY(thread_.ask(meta_rpc::kBeginUpload, upload_));
  thread_.post(lifetime_.guard([this, lease](Cluster&) {
    owner_ = lease.dataset;
    interval_ = std::min<Duration>(meta_rpc::kRenewalInterval, lease.lease_ms * 1ms / 4);
    renewal_.start(interval_, [this] { renew(); });
  }));
  return {};
}

void Lease::report(wire::UploadReportData report) {
  report.version = upload_.id;
  thread_.post(lifetime_.guard([this, report](Cluster&) {
    report_ = report;
    if (upload_.parts > 1) {
      renew();
    }
  }));
}

void Lease::renew() {
  meta_.call(meta_rpc::kRenewUpload, report_, thread_.deadline(),
             lifetime_.guard([this](const auto& reply) {
               if (!is_ending_ && context_.cancel_token().note(reply)) {
                 renewal_.start(interval_, [this] { renew(); });
               }
             }));
}

Result<void> Lease::release(std::span<const Id> blobs) {
  while (!blobs.empty()) {
    const auto some = blobs.first(std::min(blobs.size(), meta_rpc::kMaxBlobsPerRequest));
    TRY(thread_.ask(meta_rpc::kRelease,
                    {.upload = upload_.id, .blobs = {some.begin(), some.end()}}));
    blobs = blobs.subspan(some.size());
  }
  return {};
}

// Only the service knows them all: a request whose reply was lost may have borrowed blobs that its
// repetition did not.
Result<void> Lease::release_all_but(const std::pmr::set<Id>& kept) {
  std::vector<Id> unwanted;
  for (Id after;;) {
    const auto held = TRY(thread_.ask(meta_rpc::kListHeld, {.upload = upload_.id, .after = after}));
    if (held.blobs.empty()) {
      return release(unwanted);
    }
    after = held.blobs.back();
    std::ranges::copy_if(held.blobs, std::back_inserter(unwanted),
                         [&](const Id& blob) { return !kept.contains(blob); });
  }
}

void Lease::spare(std::vector<Id> holders) {
  thread_.post(
      lifetime_.guard([this, holders = std::move(holders)](Cluster&) { spared_ = holders; }));
}

Result<wire::RoomData> Lease::make_room(wire::RoomRequestData request) {
  const auto room = thread_.begin<wire::RoomData>(
      lifetime_.guard([this, request = std::move(request)](Cluster&, auto done) {
        make_room(request, std::move(done));
      }));
  return room.get();
}

Result<wire::RoomData> Lease::ask_for_room(uint64_t stored_bytes) {
  return stored_bytes == 0 ? wire::RoomData()
                           : make_room({.stored_bytes = stored_bytes, .only_ask = true});
}

Result<bool> Lease::is_tight(uint64_t stored_bytes) {
  const wire::RoomData room = TRY(ask_for_room(stored_bytes));
  return !room.obstacle.empty() || !room.evicted.empty();
}

void Lease::make_room(wire::RoomRequestData request, Callback<wire::RoomData> done) {
  request.replicas = upload_.replicas;
  request.evict = may_evict_;
  request.spared = spared_;
  meta_.call(meta_rpc::kMakeRoom, request, thread_.deadline(),
             lifetime_.guard(
                 [this, only_ask = request.only_ask, done = std::move(done)](const auto& reply) {
                   if (reply && !only_ask) {
                     for (const std::string& label : reply->body.evicted) {
                       context_.warn(fmt::format("evicted {} to make room", label));
                       evicted_.push_back(label);
                     }
                   }
                   done(reply ? Result(reply->body) : reply.error());
                 }));
}

Result<wire::PublishedData> Lease::publish(const wire::PublishRequestData& request) {
  is_ending_ = true;
  renewal_.cancel();
  auto published = meta_.ask(meta_rpc::kPublish, request, thread_.deadline() - Clock::now());
  if (!published && published.error().code == Errc::timed_out) {
    return published.error().with_remedy(
        "The version may have been published, whole, just before. See: stokefs ls");
  }
  return published;
}

void Lease::end(bool park, std::string reason) {
  is_ending_ = true;
  renewal_.cancel();
  if (has_begun_) {
    std::ignore = meta_.ask(meta_rpc::kAbortUpload,
                            {.version = upload_.id, .park = park, .reason = std::move(reason)},
                            std::min(thread_.deadline() - Clock::now(), kCommandPatience));
  }
}

}  // namespace stokefs
