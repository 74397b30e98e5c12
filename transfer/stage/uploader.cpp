#include "transfer/stage/uploader.h"

namespace stokefs {
namespace {

constexpr size_t kMostUnfiledReceipts = 8;  // Whose blobs count as done.
constexpr size_t kMostUnfiledWhileStreaming = kMostReservedBlobs;

}  // namespace

Uploader::Uploader(Clients& clients, ClusterThread<>& thread, StageContext& context, Lease& lease)
    : meta_(clients.meta()),
      thread_(thread),
      context_(context),
      lease_(lease),
      sender_(clients, thread.timeout(), std::bind_front(&Uploader::allocate, this)),
      reservations_(clients.loop(), std::bind_front(&Uploader::reserve, this),
                    std::bind_front(&Uploader::release, this)) {}

void Uploader::send(SealedBlob blob, Action done) {
  wire::ReceiptData receipt{.blob = blob.id};
  for (const ChunkNote& note : blob.notes) {
    append_note(receipt.notes, note);
  }
  thread_.post(lifetime_.guard([this, length = blob.length, blocks = std::move(blob.blocks),
                                reserved = std::move(blob.reserved), receipt = std::move(receipt),
                                done = std::move(done)](Cluster&) {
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
        }),
        reserved);
    reservations_.top_up();
  }));
}

// Once the token is cancelled it never answers, so only blobs that have been placed are written.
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
               reservations_.hear(reply ? Result(reply->body) : reply.error());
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

void Uploader::reserve(std::vector<wire::BlobWishData> wishes,
                       Callback<wire::PlacementsData> done) {
  meta_.call(meta_rpc::kAllocate,
             {.upload = lease_.upload().id, .blobs = std::move(wishes), .reserves = true},
             thread_.deadline(), [done = std::move(done)](const auto& reply) {
               done(reply ? Result(reply->body) : reply.error());
             });
}

// If this fails, they go with all else that the version does not use.
void Uploader::release(std::vector<Id> blobs) {
  meta_.call(meta_rpc::kRelease, {.upload = lease_.upload().id, .blobs = std::move(blobs)},
             thread_.deadline(), [](const auto&) {});
}

void Uploader::file_receipt(const wire::ReceiptData& receipt, const Action& done) {
  CancelToken& token = context_.cancel_token();
  const bool is_streaming = reservations_.is_active();
  const bool waits = unfiled_ >= (is_streaming ? kMostUnfiledWhileStreaming : kMostUnfiledReceipts);
  const bool is_unawaited = is_streaming && !waits;
  has_unawaited_ |= is_unawaited;
  token.change([this] { ++unfiled_; });
  meta_.call(
      meta_rpc::kPutReceipts, {.receipts = {receipt}, .is_unawaited = is_unawaited},
      thread_.deadline(),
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

Result<void> Uploader::await_receipts() {
  const auto released = thread_.begin<void>(lifetime_.guard([this](Cluster&, const auto& done) {
    reservations_.release_all([done] { done({}); });
    if (std::exchange(has_unawaited_, false)) {
      meta_.hasten_replies();
    }
  }));
  TRY(released.get());
  return context_.cancel_token().wait([this] { return unfiled_ == 0; });
}

}  // namespace stokefs
