// Stores a version's segments as they come: the first few in the metadata service, and the rest in
// blobs. Blocks.
#pragma once

#include "meta/protocol/segment.h"
#include "transfer/stage/uploader.h"

namespace stokefs {

class IndexSender {
 public:
  // An index that is no larger stays in the service, and costs a small dataset no blob.
  static constexpr uint64_t kMostOwnBytes = 256 * kKiB;

  using PutOwn = std::function<Result<void>(uint32_t number, const Buffer& segment)>;

  // With no `put_own`, the service has the first segment already, and is to keep no other.
  IndexSender(const Id& version, PutOwn put_own, Uploader& uploader, CancelToken& cancel_token)
      : version_(version),
        put_own_(std::move(put_own)),
        uploader_(uploader),
        cancel_token_(cancel_token) {}

  // In order.
  Result<void> add(uint32_t number, const Buffer& bytes);

  // Gives the manifest for the service, once the stores have every blob.
  Result<wire::ManifestData> finish();

 private:
  Result<void> append(Bytes bytes);
  Result<void> send_blob();

  Id version_;
  PutOwn put_own_;
  Uploader& uploader_;
  CancelToken& cancel_token_;
  wire::ManifestData table_;
  wire::ManifestData root_;
  uint64_t all_bytes_ = 0;
  std::string unsent_;
  std::shared_ptr<size_t> open_blobs_ = std::make_shared<size_t>();  // Under the token's lock.
};

}  // namespace stokefs
