#include "fs/stage/uploader.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr size_t kBlobsInFlight = 16;
constexpr size_t kSegmentsInFlight = 16;
constexpr Duration kMaxRenewalInterval = 5s;
constexpr Duration kStallTime = meta_rpc::kStoreDownAfter;
constexpr Duration kStallWatchInterval = 500ms;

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
      stall_watch_(cluster.loop()),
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
      watch_for_stalls();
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
  TRY(wait_until([this] { return open_blobs_.size() < kBlobsInFlight; }));
  const auto blob = std::make_shared<Outgoing>(Outgoing{.plan = std::move(plan)});
  open_blobs_.insert(blob);
  readers_.submit<Buffer>([blob] { return blob->plan.read(); },
                          [this, blob](const Result<Buffer>& sealed) {
                            if (!survives(sealed)) {
                              return;
                            }
                            blob->sealed = *sealed;
                            if (blob->plan.length == 0) {
                              open_blobs_.erase(blob);
                            }
                            advance(blob);
                          });
  if (blob->plan.length > 0) {
    ++blob_count_;
    wish(blob);
  }
  return {};
}

void Uploader::wish(const SharedBlob& blob) {
  blob->is_being_placed = true;
  unplaced_.push_back(blob);
  allocate();
}

// Each allocation is a synced write, so blobs that come up meanwhile share the next one.
void Uploader::allocate() {
  if (unplaced_.empty() || std::exchange(allocating_, true)) {
    return;
  }
  wire::AllocateRequestData request{.upload = upload_.id};
  for (const SharedBlob& blob : unplaced_) {
    const BlobPlan& plan = blob->plan;
    request.blobs.push_back(
        {.id = plan.blob, .stored_bytes = stored_size(plan.length), .length = plan.length});
    for (auto& [store, copy] : blob->copies) {
      copy.is_reported = copy.error.has_value();
      if (contains(blob->stores, store) && (copy.error || is_stalled(*blob, store))) {
        request.blobs.back().failed.push_back(store);
      }
    }
  }
  cluster_.meta().call(meta_rpc::kAllocate, request, deadline(),
                       [this, blobs = std::exchange(unplaced_, {})](const auto& reply) {
                         const bool goes_on =
                             survives(reply) && survives(place(blobs, reply->body));
                         allocating_ = false;
                         if (goes_on) {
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
    blobs[i]->stores = placements.blobs[i].stores;
    blobs[i]->is_being_placed = false;
    advance(blobs[i]);
  }
  return {};
}

void Uploader::advance(const SharedBlob& blob) {
  if (failure_ || blob->sealed.size() == 0 || blob->is_being_placed) {
    return;
  }
  bool is_written = true;
  for (const Id& store : blob->stores) {
    const auto [place, is_new] = blob->copies.try_emplace(store);
    const Copy& copy = place->second;
    if (is_new) {
      send(blob, store);
    } else if (copy.error && copy.is_reported) {
      failure_ = copy.error;  // No other store could take its place.
      return;
    } else if (copy.error) {
      wish(blob);
      return;
    }
    is_written = is_written && copy.is_written;
  }
  if (is_written) {
    for (const BlobPlan::Part& part : blob->plan.parts) {
      bytes_sent_ += part.length;
    }
    blob->sealed = {};
    open_blobs_.erase(blob);
    progress_.advanced(bytes_sent_, data_bytes_);
  }
}

void Uploader::send(const SharedBlob& blob, const Id& store) {
  cluster_.stores().write(
      store,
      {.blob = blob->plan.blob, .owner = owner_, .length = blob->plan.length, .upload = upload_.id},
      blob->sealed, deadline(), [this, blob, store](const Result<void>& written) {
        if (written) {
          blob->copies[store].is_written = true;
        } else {
          blob->copies[store].error = written.error();
        }
        advance(blob);
      });
}

bool Uploader::is_stalled(const Outgoing& blob, const Id& store) {
  const auto copy = blob.copies.find(store);
  return copy != blob.copies.end() && !copy->second.is_written &&
         cluster_.stores().link(store).silence() > kStallTime;
}

// If no other store can take a blob, its write goes on waiting.
void Uploader::watch_for_stalls() {
  for (const SharedBlob& blob : open_blobs_) {
    if (!failure_ && !blob->is_being_placed &&
        std::ranges::any_of(blob->stores,
                            [&](const Id& store) { return is_stalled(*blob, store); })) {
      wish(blob);
    }
  }
  stall_watch_.start(kStallWatchInterval, [this] { watch_for_stalls(); });
}

Result<void> Uploader::add_segment(const Buffer& segment) {
  TRY(wait_until([this] { return open_segments_ < kSegmentsInFlight; }));
  ++open_segments_;
  cluster_.meta().call(
      meta_rpc::kPutSegment, {.version = upload_.id, .number = next_segment_++}, deadline(),
      [this](const auto& reply) { open_segments_ -= survives(reply) ? 1 : 0; }, {segment});
  return {};
}

Result<wire::PublishedData> Uploader::publish(wire::PublishRequestData request) {
  TRY(wait_until([this] { return open_blobs_.empty() && open_segments_ == 0; }));
  request.blobs = blob_count_;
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
