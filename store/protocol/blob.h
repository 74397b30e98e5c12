// The blob format: a header page, then blocks that each carry their own checksum.
// docs/formats.md has the layout. No I/O happens here.
#pragma once

#include <vector>

#include "core/buffer.h"
#include "core/id.h"

namespace stokefs {

constexpr uint32_t kBlobFormat = 1;
constexpr size_t kMaxBlobBytes = 4 * kMiB;
constexpr size_t kBlockBytes = 4096;
constexpr size_t kSealedBlockBytes = kBlockBytes + sizeof(uint32_t);
constexpr size_t kBlobHeaderBytes = kPageBytes;

// For a blob of `length` bytes: the size of its sealed blocks, and of its file.
constexpr uint64_t sealed_size(uint64_t length) {
  return divide_up(length, kBlockBytes) * kSealedBlockBytes;
}
constexpr uint64_t stored_size(uint64_t length) {
  return kBlobHeaderBytes + round_up(sealed_size(length), kPageBytes);
}

struct BlobHeader {
  Id blob;
  Id owner;
  uint32_t length = 0;
  Id upload;  // That made it. Empty in older blobs.

  static Result<BlobHeader> parse(Bytes page);
  [[nodiscard]] Buffer page() const;
};

// Turns the blob's bytes, at the front of `memory`, into its sealed blocks, which fill it.
void seal_blocks(const Id& blob, MutableBytes memory, size_t length);

// The sealed blocks of a blob's bytes from block `first` on, which must be whole blocks.
Buffer sealed_copy(const Id& blob, uint64_t first, Bytes blocks);

// Checks whole sealed blocks, the first of which is block `first` of the blob.
Result<void> check_blocks(const Id& blob, uint64_t first, Bytes sealed);

// Checks the sealed blocks that cover the blob's bytes from `offset` on, and fills `into` with
// those bytes. It may overlap `sealed` if it starts no later than the first wanted byte.
// Gives how many of them came before the first damaged block.
[[nodiscard]] size_t unseal_blocks(const Id& blob, uint64_t offset, Bytes sealed,
                                   MutableBytes into);

// Parts sealed blocks into the `length` bytes of data that begin `skip` bytes into the first, and
// the rest: the data around those, and the checksums. Appends to both lists.
void split_blocks(const Buffer& sealed, size_t skip, size_t length, std::vector<Buffer>& wanted,
                  std::vector<Buffer>& rest);

// Whether the two parts make the sound blocks that cover the blob's bytes from `offset` on.
[[nodiscard]] bool are_sound_parts(const Id& blob, uint64_t offset, Bytes wanted, Bytes rest);

}  // namespace stokefs
