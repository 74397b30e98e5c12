#include "fs/stage/uploader.h"

#include <algorithm>

#include "store/blob.h"

namespace stokefs {
namespace {

// For each store. These are what an interrupted stage may have to send again.
constexpr size_t kBlobsInFlight = 6;

constexpr Duration kStallTime = meta_rpc::kStoreDownAfter;
constexpr Duration kStallWatchInterval = 500ms;

}  // namespace

void Uploader::send(SealedBlob blob, Action done) {
  bridge_.post([this, outgoing = std::make_shared<Outgoing>(
                          Outgoing{.content = std::move(blob), .done = std::move(done)})] {
    waiting_.push_back(outgoing);
    if (!stall_watch_.running()) {
      watch_for_stalls();
    }
    start_waiting();
  });
}

void Uploader::start_waiting() {
  const size_t most = kBlobsInFlight * bridge_.cluster().stores().breadth();
  for (; !waiting_.empty() && open_.size() < most; waiting_.pop_front()) {
    open_.insert(waiting_.front());
    wish(waiting_.front());
  }
}

void Uploader::wish(const SharedBlob& blob) {
  blob->is_being_placed = true;
  unplaced_.push_back(blob);
  allocate();
}

// Each allocation is a synced write, so blobs that come up meanwhile share the next one.
void Uploader::allocate() {
  if (unplaced_.empty() || bridge_.halt().is_raised() || std::exchange(allocating_, true)) {
    return;
  }
  wire::AllocateRequestData request{.upload = lease_.upload().id};
  for (const SharedBlob& blob : unplaced_) {
    const SealedBlob& content = blob->content;
    request.blobs.push_back(
        {.id = content.id, .stored_bytes = stored_size(content.length), .length = content.length});
    for (auto& [store, copy] : blob->copies) {
      copy.is_reported = copy.error.has_value();
      if (contains(blob->stores, store) && (copy.error || is_stalled(*blob, store))) {
        request.blobs.back().failed.push_back(store);
      }
    }
  }
  bridge_.cluster().meta().call(
      meta_rpc::kAllocate, request, bridge_.deadline(),
      [this, blobs = std::exchange(unplaced_, {})](const auto& reply) {
        if (!reply && reply.error().code == Errc::no_space) {
          retry_with_room(blobs);
        } else if (bridge_.halt().note(reply ? place(blobs, reply->body) : reply.error())) {
          allocating_ = false;
          allocate();
        }
      });
}

void Uploader::retry_with_room(const std::vector<SharedBlob>& blobs) {
  uint64_t bytes = 0;
  for (const SharedBlob& blob : blobs) {
    bytes += blob->stores.empty() ? stored_size(blob->content.length) : 0;
  }
  if (bridge_.halt().is_raised()) {
    return;
  }
  lease_.make_room({.stored_bytes = bytes, .is_short = true}, [this, blobs](const auto& room) {
    if (bridge_.halt().note(room)) {
      unplaced_.insert(unplaced_.begin(), blobs.begin(), blobs.end());
      allocating_ = false;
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
  if (bridge_.halt().is_raised() || !open_.contains(blob) || blob->is_being_placed) {
    return;
  }
  bool is_written = true;
  for (const Id& store : blob->stores) {
    const auto [place, is_new] = blob->copies.try_emplace(store);
    const Copy& copy = place->second;
    if (is_new) {
      write(blob, store);
    } else if (copy.error && copy.is_reported) {
      bridge_.halt().raise(*copy.error);  // No other store could take its place.
      return;
    } else if (copy.error) {
      wish(blob);
      return;
    }
    is_written = is_written && copy.is_written;
  }
  if (is_written) {
    blob->content.blocks = {};
    open_.erase(blob);
    has_written_ = true;
    file_receipt(blob);
    start_waiting();
  }
}

void Uploader::write(const SharedBlob& blob, const Id& store) {
  const SealedBlob& content = blob->content;
  bridge_.cluster().stores().write(store,
                                   {.blob = content.id,
                                    .owner = lease_.owner(),
                                    .length = content.length,
                                    .upload = lease_.upload().id},
                                   content.blocks, bridge_.deadline(),
                                   [this, blob, store](const Result<void>& written) {
                                     if (written) {
                                       blob->copies[store].is_written = true;
                                     } else {
                                       blob->copies[store].error = written.error();
                                     }
                                     advance(blob);
                                   });
}

void Uploader::file_receipt(const SharedBlob& blob) {
  wire::ReceiptData receipt{.blob = blob->content.id};
  for (const ChunkNote& note : blob->content.notes) {
    append_note(receipt.notes, note);
  }
  bridge_.cluster().meta().call(meta_rpc::kPutReceipts, {.receipts = {std::move(receipt)}},
                                bridge_.deadline(), [this, blob](const auto& reply) {
                                  if (bridge_.halt().note(reply)) {
                                    blob->done();
                                  }
                                });
}

bool Uploader::is_stalled(const Outgoing& blob, const Id& store) {
  const auto copy = blob.copies.find(store);
  return copy != blob.copies.end() && !copy->second.is_written &&
         bridge_.cluster().stores().link(store).silence() > kStallTime;
}

// If no other store can take a blob, its write goes on waiting.
void Uploader::watch_for_stalls() {
  for (const SharedBlob& blob : open_) {
    if (!blob->is_being_placed && std::ranges::any_of(blob->stores, [&](const Id& store) {
          return is_stalled(*blob, store);
        })) {
      wish(blob);
    }
  }
  stall_watch_.start(kStallWatchInterval, [this] { watch_for_stalls(); });
}

}  // namespace stokefs
