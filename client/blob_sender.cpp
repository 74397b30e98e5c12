#include "client/blob_sender.h"

#include <algorithm>

namespace stokefs {
namespace {

// For each store. These are what an interrupted stage may have to send again.
constexpr size_t kBlobsInFlight = 6;

constexpr Duration kStallTime = meta_rpc::kStoreDownAfter;
constexpr Duration kStallWatchInterval = 500ms;

}  // namespace

void BlobSender::send(const BlobHeader& header, std::vector<Buffer> sealed, Callback<void> done,
                      std::vector<Id> reserved) {
  waiting_.push_back(std::make_shared<Outgoing>(Outgoing{.header = header,
                                                         .sealed = std::move(sealed),
                                                         .done = std::move(done),
                                                         .stores = std::move(reserved)}));
  start_waiting();
  if (!stall_watch_.running()) {
    stall_watch_.start(kStallWatchInterval, [this] { watch_for_stalls(); });
  }
}

// As many again are placed meanwhile, so that the stores need not wait for the metadata service.
void BlobSender::start_waiting() {
  while (!waiting_.empty() && open_.size() < 2 * kBlobsInFlight * stores_.breadth()) {
    const SharedBlob blob = std::move(waiting_.front());
    waiting_.pop_front();
    open_.insert(blob);
    if (blob->stores.empty()) {
      wish(blob);
    } else {
      placed_.push_back(blob);
      start_placed();
    }
  }
}

void BlobSender::start_placed() {
  while (!placed_.empty() && writing_ < kBlobsInFlight * stores_.breadth()) {
    const SharedBlob blob = std::move(placed_.front());
    placed_.pop_front();
    blob->has_turn = true;
    ++writing_;
    advance(blob);
  }
}

void BlobSender::wish(const SharedBlob& blob) {
  blob->is_being_placed = true;
  unplaced_.push_back(blob);
  allocate();
}

// Each allocation is a synced write, so blobs that come up meanwhile share the next one.
void BlobSender::allocate() {
  if (unplaced_.empty() || std::exchange(allocating_, true)) {
    return;
  }
  std::vector<wire::BlobWishData> wishes;
  for (const SharedBlob& blob : unplaced_) {
    const BlobHeader& header = blob->header;
    wishes.push_back(
        {.id = header.blob, .stored_bytes = stored_size(header.length), .length = header.length});
    for (auto& [store, copy] : blob->copies) {
      copy.is_reported = copy.error.has_value();
      if (contains(blob->stores, store) && (copy.error || is_stalled(*blob, store))) {
        wishes.back().failed.push_back(store);
      }
    }
  }
  allocate_(std::move(wishes),
            lifetime_.guard([this, blobs = std::exchange(unplaced_, {})](const auto& placements) {
              place(blobs, placements);
              allocating_ = false;
              allocate();
            }));
}

void BlobSender::place(const std::vector<SharedBlob>& blobs,
                       const Result<wire::PlacementsData>& placements) {
  for (size_t i = 0; i < blobs.size(); ++i) {
    if (!placements) {
      finish(blobs[i], placements.error());
    } else if (i >= placements->blobs.size() || placements->blobs[i].stores.empty()) {
      finish(blobs[i], fail(Errc::damaged, "the metadata service did not place a blob"));
    } else {
      blobs[i]->stores = placements->blobs[i].stores;
      blobs[i]->is_being_placed = false;
      if (blobs[i]->has_turn) {
        advance(blobs[i]);
      } else {
        placed_.push_back(blobs[i]);
      }
    }
  }
  start_placed();
}

void BlobSender::advance(const SharedBlob& blob) {
  if (!open_.contains(blob) || blob->is_being_placed) {
    return;
  }
  bool is_written = true;
  for (const Id& store : blob->stores) {
    const auto [place, is_new] = blob->copies.try_emplace(store);
    const Copy& copy = place->second;
    if (is_new) {
      write(blob, store);
    } else if (copy.error && copy.is_reported) {
      finish(blob, *copy.error);  // No other store could take its place.
      return;
    } else if (copy.error) {
      wish(blob);
      return;
    }
    is_written = is_written && copy.is_written;
  }
  if (is_written) {
    finish(blob, {});
  }
}

void BlobSender::write(const SharedBlob& blob, const Id& store) {
  stores_.write(store, blob->header, blob->sealed, Clock::now() + timeout_,
                lifetime_.guard([this, blob, store](const Result<void>& written) {
                  if (written) {
                    blob->copies[store].is_written = true;
                  } else {
                    blob->copies[store].error = written.error();
                  }
                  advance(blob);
                }));
}

void BlobSender::finish(const SharedBlob& blob, const Result<void>& outcome) {
  blob->sealed.clear();
  open_.erase(blob);
  writing_ -= blob->has_turn ? 1 : 0;
  std::exchange(blob->done, nullptr)(outcome);
  start_placed();
  start_waiting();
}

bool BlobSender::is_stalled(const Outgoing& blob, const Id& store) {
  const auto copy = blob.copies.find(store);
  return copy != blob.copies.end() && !copy->second.is_written &&
         stores_.link(store).silence() > kStallTime;
}

// If no other store can take a blob, its write goes on waiting.
void BlobSender::watch_for_stalls() {
  for (const SharedBlob& blob : std::set(open_)) {
    if (open_.contains(blob) && !blob->is_being_placed &&
        std::ranges::any_of(blob->stores,
                            [&](const Id& store) { return is_stalled(*blob, store); })) {
      wish(blob);
    }
  }
  if (!open_.empty()) {
    stall_watch_.start(kStallWatchInterval, [this] { watch_for_stalls(); });
  }
}

}  // namespace stokefs
