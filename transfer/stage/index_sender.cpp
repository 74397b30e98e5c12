#include "transfer/stage/index_sender.h"

namespace stokefs {
namespace {

constexpr size_t kIndexBlobsInMemory = 4;
constexpr size_t kMostOwnManifestBytes = 4 * kMiB;  // That of about 100 million files.

}  // namespace

Result<void> IndexSender::add(uint32_t number, const Buffer& bytes) {
  const Segment segment = TRY(Segment::reopen(bytes, version_, number));
  const wire::Entry first = segment.at(segment.first());
  table_.entries = root_.entries = segment.end();
  table_.starts.push_back(segment.first());
  table_.names.append(segment.name(first)).append(is_directory(first) ? "/" : "");
  table_.name_ends.push_back(static_cast<uint32_t>(table_.names.size()));
  table_.ranks.push_back(first.rank());
  table_.files.push_back(first.files());
  table_.digests += text_of(sha256(bytes.bytes()));
  all_bytes_ += bytes.size();
  if (number == 0 || (put_own_ && all_bytes_ <= kMostOwnBytes)) {
    ++root_.own_segments;
    if (put_own_) {
      TRY(put_own_(number, bytes));
    }
  } else {
    constexpr std::array<uint8_t, sizeof(uint64_t)> kPadding{};
    TRY(append(Bytes(kPadding).first(-root_.stream_bytes % kPadding.size())));
    TRY(append(bytes.bytes()));
  }
  table_.stream_ends.push_back(root_.stream_bytes);
  return {};
}

Result<void> IndexSender::append(Bytes bytes) {
  root_.stream_bytes += bytes.size();
  while (!bytes.empty()) {
    const Bytes part = bytes.first(std::min(bytes.size(), kMaxBlobBytes - unsent_.size()));
    unsent_ += text_of(part);
    bytes = bytes.subspan(part.size());
    if (unsent_.size() == kMaxBlobBytes) {
      TRY(send_blob());
    }
  }
  return {};
}

Result<void> IndexSender::send_blob() {
  TRY(cancel_token_.wait([this] {
    const bool has_room = *open_blobs_ < kIndexBlobsInMemory;
    *open_blobs_ += has_room ? 1 : 0;
    return has_room;
  }));
  SealedBlob blob{.length = static_cast<uint32_t>(unsent_.size()),
                  .blocks = Buffer(sealed_size(unsent_.size()))};
  copy_bytes(bytes_of(unsent_), blob.blocks.bytes());
  seal_blocks(blob.id, blob.blocks.bytes(), blob.length);
  unsent_.clear();
  root_.blobs.push_back(blob.id);
  uploader_.expect_index();
  uploader_.send(std::move(blob),
                 [&token = cancel_token_, open = open_blobs_] { token.change([&] { --*open; }); });
  return {};
}

Result<wire::ManifestData> IndexSender::finish() {
  const std::string encoded = encode(table_);
  const bool is_large = encoded.size() > kMostOwnManifestBytes;
  root_.table_start = root_.stream_bytes;
  if (is_large) {
    TRY(append(bytes_of(encoded)));
  }
  if (!unsent_.empty()) {
    TRY(send_blob());
  }
  TRY(cancel_token_.wait([this] { return *open_blobs_ == 0; }));
  TRY(uploader_.await_receipts());
  table_.own_segments = root_.own_segments;
  table_.blobs = root_.blobs;
  return is_large ? root_ : table_;
}

}  // namespace stokefs
