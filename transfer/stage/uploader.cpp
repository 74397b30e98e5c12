#include "transfer/stage/uploader.h"

namespace stokefs {
namespace {

constexpr size_t kMostUnfiledReceipts = 8;  // Whose blobs count as done.

}  // namespace

Uploader::Uploader(Clients& clients, ClusterThread<>& thread, StageContext& context, Lease& lease)
    : meta_(clients.meta()),
      thread_(thread),
      context_(context),
      lease_(lease),
      sender_(clients, thread.timeout(), std::bind_front(&Uploader::allocate, this)) {}

void Uploader::send(SealedBlob blob, Action done) {
  wire::ReceiptData receipt{.blob = blob.id};
  for (const ChunkNote& note : blob.notes) {
    append_note(receipt.notes, note);
  }
  thread_.post(lifetime_.guard([this, length = blob.length, blocks = std::move(blob.blocks),
                                receipt = std::move(receipt), done = std::move(done)](Cluster&) {
    sender_.send(
        {.blob = receipt.blob,
         .owner = lease_.owner(),
         .length = length,
         .upload = lease_.upload().id},
        {blocks}, lifetime_.guard([this, receipt, done](const Result<void>& sent) {
          if (context_.cancel_token().note(sent) && !context_.cancel_token().is_cancelled()) {
            has_written_ = true;
            file_receipt(receipt, done);
          }
        }));
  }));
}

// Once the token is cancelled it never answers, so nothing more is written.
void Uploader::allocate(const std::vector<wire::BlobWishData>& wishes,
                        const Callback<wire::PlacementsData>& done) {
  if (context_.cancel_token().is_cancelled()) {
    return;
  }
  meta_.call(meta_rpc::kAllocate,
             {.upload = lease_.upload().id, .blobs = wishes, .is_index = is_index_},
             thread_.deadline(), lifetime_.guard([this, wishes, done](const auto& reply) {
               if (context_.cancel_token().is_cancelled()) {
                 return;
               }
               if (reply || reply.error().code != Errc::no_space) {
                 done(reply ? Result(reply->body) : reply.error());
                 return;
               }
               uint64_t bytes = 0;
               for (const wire::BlobWishData& wish : wishes) {
                 bytes += wish.failed.empty() ? wish.stored_bytes : 0;
               }
               lease_.make_room({.stored_bytes = bytes, .is_short = true},
                                lifetime_.guard([this, wishes, done](const auto& room) {
                                  room ? allocate(wishes, done) : done(room.error());
                                }));
             }));
}

void Uploader::file_receipt(const wire::ReceiptData& receipt, const Action& done) {
  CancelToken& token = context_.cancel_token();
  const bool waits = unfiled_ >= kMostUnfiledReceipts;
  token.change([this] { ++unfiled_; });
  meta_.call(
      meta_rpc::kPutReceipts, {.receipts = {receipt}}, thread_.deadline(),
      lifetime_.guard([this, &token, later = waits ? done : Action([] {})](const auto& reply) {
        if (token.note(reply)) {
          token.change([this] { --unfiled_; });
          later();
        }
      }));
  if (!waits) {
    done();
  }
}

Result<void> Uploader::await_receipts() const {
  return context_.cancel_token().wait([this] { return unfiled_ == 0; });
}

}  // namespace stokefs
