#include "client/volume/blob_builder.h"

#include <algorithm>
#include <cstring>

#include "core/checksum.h"

namespace stokefs::scratch {
namespace {

constexpr size_t kChunkBytes = 256 * kKiB;
constexpr size_t kBlocksPerChunk = kChunkBytes / kSealedBlockBytes;

}  // namespace

MutableBytes BlobBuilder::block(size_t number) const {
  return chunks_[number / kBlocksPerChunk].bytes().subspan(
      number % kBlocksPerChunk * kSealedBlockBytes, kSealedBlockBytes);
}

void BlobBuilder::seal_block(size_t number) {
  const MutableBytes sealed = block(number);
  const uint32_t crc = placed_crc32c(id_, number * kBlockBytes, sealed.first(kBlockBytes));
  copy_bytes(memory_of(crc), sealed.subspan(kBlockBytes));
}

void BlobBuilder::add(uint64_t offset, Bytes bytes) {
  STOKEFS_CHECK(length_ + bytes.size() <= kMaxBlobBytes);
  ExtentData extent{.offset = offset,
                    .length = static_cast<uint32_t>(bytes.size()),
                    .blob = id_,
                    .blob_offset = length_};
  if (extents_.empty() || !absorb(extents_.back(), extent)) {
    extents_.push_back(std::move(extent));
  }
  while (!bytes.empty()) {
    const size_t number = length_ / kBlockBytes;
    const size_t used = length_ % kBlockBytes;
    if (number == chunks_.size() * kBlocksPerChunk) {
      chunks_.emplace_back(kBlocksPerChunk * kSealedBlockBytes);
    }
    const size_t count = std::min(bytes.size(), kBlockBytes - used);
    copy_bytes(bytes.first(count), block(number).subspan(used));
    bytes = bytes.subspan(count);
    length_ += static_cast<uint32_t>(count);
    if (used + count == kBlockBytes) {
      seal_block(number);
    }
  }
}

uint64_t BlobBuilder::memory_bytes() const {
  return chunks_.size() * kChunkBytes;
}

// A CRC is linear, so another id changes that of every block by the same bits.
void BlobBuilder::rename(const Id& id) {
  STOKEFS_CHECK(length_ == kMaxBlobBytes);
  const Bytes any = block(0).first(kBlockBytes);
  const uint32_t change = placed_crc32c(id_, 0, any) ^ placed_crc32c(id, 0, any);
  for (size_t number = 0; number < kMaxBlobBytes / kBlockBytes; ++number) {
    const MutableBytes stored = block(number).subspan(kBlockBytes);
    uint32_t crc = 0;
    std::memcpy(&crc, stored.data(), sizeof(crc));
    crc ^= change;
    copy_bytes(memory_of(crc), stored);
  }
  id_ = id;
  for (ExtentData& extent : extents_) {
    extent.blob = id;
  }
}

std::vector<Buffer> BlobBuilder::seal() {
  STOKEFS_CHECK(length_ > 0);
  const size_t last = (length_ - 1) / kBlockBytes;
  if (const size_t used = length_ % kBlockBytes; used > 0) {
    std::ranges::fill(block(last).subspan(used), 0);
    seal_block(last);
  }
  chunks_.back() = chunks_.back().slice(0, ((last % kBlocksPerChunk) + 1) * kSealedBlockBytes);
  return chunks_;
}

Buffer BlobBuilder::copy_of(const ExtentData& extent) const {
  const Buffer copy(extent.length);
  for (size_t done = 0; done < extent.length;) {
    const size_t at = extent.blob_offset + done;
    const size_t count = std::min(extent.length - done, kBlockBytes - (at % kBlockBytes));
    copy_bytes(block(at / kBlockBytes).subspan(at % kBlockBytes, count),
               copy.bytes().subspan(done));
    done += count;
  }
  return copy;
}

}  // namespace stokefs::scratch
