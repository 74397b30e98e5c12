// Packs chunks into blobs: reads them on many threads, leaves out those that the stores prove to
// have, and seals and sends the rest. Calls block while too many blobs are in memory.
#pragma once

#include "transfer/source/source.h"
#include "transfer/stage/ledger.h"
#include "transfer/stage/uploader.h"

namespace stokefs {

// Its bytes are in memory, or in a source. An empty file has an empty one, so that it is checked.
struct Chunk {
  ChunkNote note;
  uint64_t file_offset = 0;
  Buffer bytes;
  Source* source = nullptr;
  std::shared_ptr<const Found> file;
};

// Thread-safe.
class Packer {
 public:
  // Gathers one thread's chunks, in the order in which they are to lie.
  class Lane {
   public:
    explicit Lane(Packer& packer) : packer_(packer) {}

    Result<void> add(Chunk chunk);
    Result<void> flush();

   private:
    Packer& packer_;
    std::vector<Chunk> chunks_;
    uint32_t length_ = 0;
  };

  // From any thread. It calls `done` once the blob's memory is free.
  using Send = std::function<Result<void>(SealedBlob blob, Action done)>;

  // With no `send` it only counts, and reads just what the stores may have.
  Packer(StageContext& context, Ledger& ledger, Send send, BlobReservations* reservations,
         size_t threads)
      : context_(context),
        ledger_(ledger),
        send_(std::move(send)),
        reservations_(reservations),
        tasks_(context.cancel_token(), threads) {}

  // Waits until all that has been flushed is sent.
  Result<void> finish();

  // For one copy: the chunks' bytes, and the room that they take.
  [[nodiscard]] uint64_t bytes_sent() const { return bytes_sent_; }
  [[nodiscard]] uint64_t stored_bytes() const { return stored_bytes_; }

 private:
  struct Batch;

  Result<void> submit(std::vector<Chunk> chunks, uint32_t length);
  Result<void> fill(Batch& batch, std::span<Chunk> chunks);
  Result<void> seal(Batch& batch);

  StageContext& context_;
  Ledger& ledger_;
  Send send_;
  BlobReservations* reservations_;  // Null unless its blobs go straight to the stores.
  std::shared_ptr<size_t> open_batches_ = std::make_shared<size_t>();  // Under the token's lock.
  std::atomic<uint64_t> next_number_ = Id::random().low;               // Of the batches, in order.
  std::atomic<uint64_t> bytes_sent_ = 0;
  std::atomic<uint64_t> stored_bytes_ = 0;
  TaskGroup tasks_;
};

// The least room that so many bytes can take on a store.
uint64_t least_stored_bytes(uint64_t bytes);

}  // namespace stokefs
