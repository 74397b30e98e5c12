// A pipe can be read only once, and its size is known only at its end. Its blobs go to the stores
// while those have room, and the rest wait here in a temporary file, so that nothing is evicted for
// a stage that then fails. Blocks.
#pragma once

#include "core/fd.h"
#include "transfer/stage/uploader.h"

namespace stokefs {

class Overflow {
 public:
  Overflow(ClusterThread<>& thread, StageContext& context, Lease& lease, Uploader& uploader)
      : thread_(thread), context_(context), lease_(lease), uploader_(uploader) {}

  // Thread-safe. `done` is called once the blob's memory is free.
  Result<void> add(SealedBlob blob, Action done);

  // The room that one copy of the waiting blobs needs.
  [[nodiscard]] uint64_t stored_bytes() const { return stored_bytes_; }

  // Once there is room for them. Waits until they are on the stores.
  Result<void> flush();

 private:
  Result<void> prepare_file();
  void send(SealedBlob blob, Action done);
  Result<void> await_sending_at_most(uint64_t bytes);

  ClusterThread<>& thread_;
  StageContext& context_;
  Lease& lease_;
  Uploader& uploader_;
  std::shared_ptr<std::atomic<uint64_t>> sending_bytes_ = std::make_shared<std::atomic<uint64_t>>();

  std::mutex mutex_;
  std::vector<SealedBlob> waiting_;  // Their blocks are in the file, in this order.
  uint64_t stored_bytes_ = 0;
  Fd file_;
  uint64_t file_bytes_ = 0;
  uint64_t max_file_bytes_ = 0;
};

}  // namespace stokefs
