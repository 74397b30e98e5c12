// Sends a stage's blobs, makes room for them, and files their receipts.
// Made and destroyed on the loop's thread.
#pragma once

#include "client/blob_reservations.h"
#include "meta/protocol/receipt.h"
#include "transfer/stage/lease.h"

namespace stokefs {

struct SealedBlob {
  Id id = Id::random();
  uint32_t length = 0;
  Buffer blocks;
  std::vector<ChunkNote> notes;
  std::vector<Id> reserved;  // Its stores, if it has been placed.
};

class Uploader {
 public:
  Uploader(Clients& clients, ClusterThread<>& thread, StageContext& context, Lease& lease);

  // From any thread. `done` is called on the loop if all goes well; else the token is cancelled.
  void send(SealedBlob blob, Action done);

  // From another thread. A blob's receipt may be filed a moment after its `done`. This also gives
  // back the reservations.
  [[nodiscard]] Result<void> await_receipts();

  BlobReservations& reservations() { return reservations_; }

  // From any thread, once all data has been sent.
  void expect_index() { is_index_ = true; }

  [[nodiscard]] bool has_written() const { return has_written_; }

 private:
  void allocate(const std::vector<wire::BlobWishData>& wishes,
                const Callback<wire::PlacementsData>& done);
  void reserve(std::vector<wire::BlobWishData> wishes, Callback<wire::PlacementsData> done);
  void release(std::vector<Id> blobs);
  void file_receipt(const wire::ReceiptData& receipt, const Action& done);

  MetaClient& meta_;
  ClusterThread<>& thread_;
  StageContext& context_;
  Lease& lease_;
  BlobSender sender_;
  BlobReservations reservations_;
  bool has_written_ = false;
  bool has_unawaited_ = false;  // Receipts, since it last waited for all.
  size_t unfiled_ = 0;          // Receipts. The token's lock guards it.
  std::atomic<bool> is_index_ = false;
  Lifetime lifetime_;
};

}  // namespace stokefs
