// What all the files of a client share as they write: the way to the stores, and the memory.
// Belongs to the link's loop.
#pragma once

#include "client/blob_reservations.h"
#include "client/volume/blob_builder.h"
#include "client/volume/volume_link.h"
#include "core/byte_budget.h"

namespace stokefs::scratch {

class Outbox {
 public:
  Outbox(VolumeLink& link, uint64_t memory_bytes);

  void send(BlobBuilder& blob, Callback<void> done, std::vector<Id> reserved = {});

  // The same, but the blob may get another id inside the call.
  void stream(BlobBuilder& blob, Callback<void> done);

  // Whether a commit may wait for other changes to go along with, until hasten_commits().
  [[nodiscard]] bool may_delay_commit();
  void hasten_commits();

  [[nodiscard]] uint64_t sent_blobs() const { return sent_blobs_; }

  // For a blob that was sent, or tried to be, and that no file has.
  void discard(const Id& blob);

  // Once the memory is within its budget, which may be inside the call. Whoever frees some wakes.
  void when_within_budget(Action action);
  void wake();

  // Whether so much is being gathered that sending the rest would not free enough.
  [[nodiscard]] bool is_hoarding() const { return gathering.used_bytes() > budget_bytes() / 2; }

  // Whether the volume seems to have room for so many bytes more.
  [[nodiscard]] bool has_room(uint64_t bytes) const;

  // Accepted writes have a promise of room, which is settled when they are committed or lost.
  // A write that may not fit runs after those promised so far, so that it cannot take their room.
  [[nodiscard]] uint64_t promise_room();
  void settle(uint64_t promise) { promises_.erase(promise); }  // The caller must wake.
  void after_promises(Action action);                          // It runs in a later wake.

  // Makes a callback that ends with the outbox. A file can outlive that, held by what it waits for.
  template <class Function>
  auto guard(Function function) const {
    return lifetime_.guard(std::move(function));
  }

  [[nodiscard]] VolumeLink& link() const { return link_; }

  ByteBudget memory;
  ByteBudget gathering;  // A part of the memory.
  ByteBudget uncommitted;

 private:
  void allocate(bool reserves, std::vector<wire::BlobWishData> wishes,
                Callback<wire::PlacementsData> done);
  void discard_all(std::vector<Id> blobs);
  [[nodiscard]] uint64_t budget_bytes() const;

  VolumeLink& link_;
  BlobSender sender_;
  BlobReservations reservations_;
  Id session_;  // That has the reservations.
  std::deque<Action> waiting_;
  bool has_delayed_commits_ = false;
  uint64_t sent_blobs_ = 0;
  uint64_t last_promise_ = 0;
  std::set<uint64_t> promises_;
  std::deque<std::pair<uint64_t, Action>> after_promises_;  // With the last that each waits for.
  Lifetime lifetime_;
};

}  // namespace stokefs::scratch
