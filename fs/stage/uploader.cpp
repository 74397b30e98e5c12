#include "fs/stage/uploader.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr size_t kBlobsInFlight = 16;
constexpr size_t kSegmentsInFlight = 16;
constexpr Duration kMaxRenewalInterval = 5s;

// Threads mostly wait for the source, which may be a network file system.
constexpr size_t kReadThreads = 8;

}  // namespace

Uploader::Uploader(Cluster& cluster, wire::UploadData upload, uint64_t data_bytes, Duration timeout,
                   Progress& progress)
    : cluster_(cluster),
      upload_(std::move(upload)),
      data_bytes_(data_bytes),
      timeout_(timeout),
      progress_(progress),
      stop_(cluster.loop()),
      renewal_(cluster.loop()),
      readers_(cluster.loop(), kReadThreads) {}

template <class Predicate>
Result<void> Uploader::wait_until(const Predicate& ready) {
  cluster_.loop().run_until([&] { return failure_ || stop_.received() || ready(); });
  if (stop_.received() && !failure_) {
    failure_ = fail(Errc::interrupted, "it was interrupted");
  }
  return failure_ ? Result<void>(*failure_) : Result<void>();
}

template <class T>
bool Uploader::survives(const Result<T>& outcome) {
  if (!outcome && !failure_) {
    failure_ = outcome.error();
  }
  return !failure_;
}

Result<void> Uploader::begin() {
  cluster_.watch();
  cluster_.meta().call(meta_rpc::kBeginUpload, upload_, deadline(), [this](const auto& reply) {
    if (survives(reply)) {
      owner_ = reply->body.dataset;
      renewal_interval_ = std::min<Duration>(kMaxRenewalInterval, reply->body.lease_ms * 1ms / 4);
      renew_later();
    }
  });
  return wait_until([this] { return !owner_.empty(); });
}

void Uploader::renew_later() {
  renewal_.start(renewal_interval_, [this] {
    cluster_.meta().call(meta_rpc::kRenewUpload, {.version = upload_.id}, deadline(),
                         [this](const auto& reply) {
                           // Publishing ends the lease.
                           if (!publishing_ && survives(reply)) {
                             renew_later();
                           }
                         });
  });
}

Result<void> Uploader::add_blob(BlobPlan plan) {
  TRY(wait_until([this] { return open_blobs_ < kBlobsInFlight; }));
  ++open_blobs_;
  const auto blob = std::make_shared<Outgoing>(Outgoing{.plan = std::move(plan)});
  readers_.submit<Buffer>([blob] { return blob->plan.read(); },
                          [this, blob](const Result<Buffer>& sealed) {
                            if (!survives(sealed)) {
                              return;
                            }
                            blob->sealed = *sealed;
                            open_blobs_ -= blob->plan.length == 0 ? 1 : 0;
                            send_if_ready(blob);
                          });
  if (blob->plan.length > 0) {
    unplaced_.push_back(blob);
    allocate();
  }
  return {};
}

// Each allocation is a synced write, so blobs that come up meanwhile share the next one.
void Uploader::allocate() {
  if (unplaced_.empty() || std::exchange(allocating_, true)) {
    return;
  }
  wire::AllocateRequestData request{.upload = upload_.id};
  for (const SharedBlob& blob : unplaced_) {
    request.blobs.push_back(
        {.id = blob->plan.blob, .stored_bytes = stored_size(blob->plan.length)});
  }
  cluster_.meta().call(meta_rpc::kAllocate, request, deadline(),
                       [this, blobs = std::exchange(unplaced_, {})](const auto& reply) {
                         allocating_ = false;
                         if (survives(reply) && survives(place(blobs, reply->body))) {
                           allocate();
                         }
                       });
}

Result<void> Uploader::place(const std::vector<SharedBlob>& blobs,
                             const wire::PlacementsData& placements) {
  for (size_t i = 0; i < blobs.size(); ++i) {
    if (i >= placements.blobs.size() || placements.blobs[i].stores.empty()) {
      return fail(Errc::damaged, "the metadata service did not place a blob");
    }
    blobs[i]->store = placements.blobs[i].stores.front();
    send_if_ready(blobs[i]);
  }
  return {};
}

void Uploader::send_if_ready(const SharedBlob& blob) {
  if (blob->sealed.size() == 0 || blob->store.empty()) {
    return;
  }
  const BlobPlan& plan = blob->plan;
  uint64_t bytes = 0;
  for (const BlobPlan::Part& part : plan.parts) {
    bytes += part.length;
  }
  cluster_.stores().write(blob->store, {.blob = plan.blob, .owner = owner_, .length = plan.length},
                          blob->sealed, deadline(), [this, bytes](const Result<void>& written) {
                            if (survives(written)) {
                              --open_blobs_;
                              progress_.advanced(bytes_sent_ += bytes, data_bytes_);
                            }
                          });
}

Result<void> Uploader::add_segment(const Buffer& segment) {
  TRY(wait_until([this] { return open_segments_ < kSegmentsInFlight; }));
  ++open_segments_;
  cluster_.meta().call(
      meta_rpc::kPutSegment, {.version = upload_.id, .number = next_segment_++}, deadline(),
      [this](const auto& reply) { open_segments_ -= survives(reply) ? 1 : 0; }, {segment});
  return {};
}

Result<wire::PublishedData> Uploader::publish(const wire::PublishRequestData& request) {
  TRY(wait_until([this] { return open_blobs_ == 0 && open_segments_ == 0; }));
  publishing_ = true;
  auto published = cluster_.meta().ask(meta_rpc::kPublish, request, timeout_);
  if (!published && published.error().code == Errc::timed_out) {
    return published.error().with_remedy(
        "The version may have been published, whole, just before. See: stokefs ls");
  }
  return published;
}

void Uploader::abort() {
  std::ignore = survives(Result<void>(fail(Errc::interrupted, "it was given up")));
  renewal_.cancel();
  // If this is not heard, the lease lapses.
  std::ignore = cluster_.meta().ask(meta_rpc::kAbortUpload, {.version = upload_.id},
                                    std::min(timeout_, kCommandPatience));
}

}  // namespace stokefs
