#include "store/protocol/blob.h"

#include <algorithm>

#include "core/checksum.h"

namespace stokefs {
namespace {

constexpr uint32_t kBlobMagic = 0x424B5453;  // "STKB"

// The magic, the format and a CRC of the rest of the page stay where they are in every format.
struct StoredHeader {
  uint32_t magic = kBlobMagic;
  uint32_t crc = 0;
  uint32_t format = kBlobFormat;
  uint32_t length = 0;
  Id blob;
  Id owner;
  Id upload;
};

uint32_t crc_of_header(Bytes page) {
  return crc32c(page.subspan(offsetof(StoredHeader, format)));
}

// The two may overlap.
void seal_block(const Id& blob, uint64_t number, Bytes block, MutableBytes sealed) {
  const uint32_t crc = placed_crc32c(blob, number * kBlockBytes, block);
  copy_bytes(block, sealed);
  copy_bytes(memory_of(crc), sealed.subspan(kBlockBytes));
}

}  // namespace

Result<BlobHeader> BlobHeader::parse(Bytes page) {
  Error damaged = fail(Errc::damaged, "its header is damaged");
  if (page.size() != kBlobHeaderBytes) {
    return damaged;
  }
  const auto stored = load<StoredHeader>(page);
  if (stored.magic != kBlobMagic || stored.crc != crc_of_header(page)) {
    return damaged;
  }
  if (stored.format != kBlobFormat) {
    return fail(Errc::unsupported, "it has format {} and this release reads format {}",
                stored.format, kBlobFormat);
  }
  return BlobHeader{
      .blob = stored.blob, .owner = stored.owner, .length = stored.length, .upload = stored.upload};
}

Buffer BlobHeader::page() const {
  Buffer page(kBlobHeaderBytes);
  std::ranges::fill(page.bytes(), 0);
  StoredHeader stored{.length = length, .blob = blob, .owner = owner, .upload = upload};
  copy_bytes(memory_of(stored), page.bytes());
  stored.crc = crc_of_header(page.bytes());
  copy_bytes(memory_of(stored), page.bytes());
  return page;
}

void seal_blocks(const Id& blob, MutableBytes memory, size_t length) {
  STOKEFS_CHECK(memory.size() == sealed_size(length));
  const size_t blocks = divide_up(length, kBlockBytes);
  std::ranges::fill(memory.subspan(length, (blocks * kBlockBytes) - length), 0);
  for (size_t i = blocks; i-- > 0;) {
    seal_block(blob, i, memory.subspan(i * kBlockBytes, kBlockBytes),
               memory.subspan(i * kSealedBlockBytes));
  }
}

Buffer sealed_copy(const Id& blob, uint64_t first, Bytes blocks) {
  STOKEFS_CHECK(blocks.size() % kBlockBytes == 0);
  Buffer sealed(sealed_size(blocks.size()));
  for (size_t i = 0; i < blocks.size() / kBlockBytes; ++i) {
    seal_block(blob, first + i, blocks.subspan(i * kBlockBytes, kBlockBytes),
               sealed.bytes().subspan(i * kSealedBlockBytes));
  }
  return sealed;
}

Result<void> check_blocks(const Id& blob, uint64_t first, Bytes sealed) {
  STOKEFS_CHECK(sealed.size() % kSealedBlockBytes == 0);
  for (uint64_t block = first; !sealed.empty(); ++block) {
    if (load<uint32_t>(sealed.subspan(kBlockBytes)) !=
        placed_crc32c(blob, block * kBlockBytes, sealed.first(kBlockBytes))) {
      return fail(Errc::damaged, "block {} of blob {} fails its checksum", block, blob.hex());
    }
    sealed = sealed.subspan(kSealedBlockBytes);
  }
  return {};
}

size_t unseal_blocks(const Id& blob, uint64_t offset, Bytes sealed, MutableBytes into) {
  size_t skip = offset % kBlockBytes;
  STOKEFS_CHECK(sealed.size() >= sealed_size(skip + into.size()));
  size_t done = 0;
  for (uint64_t block = offset / kBlockBytes;
       done < into.size() && check_blocks(blob, block, sealed.first(kSealedBlockBytes)); ++block) {
    const size_t count = std::min(into.size() - done, kBlockBytes - skip);
    copy_bytes(sealed.subspan(std::exchange(skip, 0), count), into.subspan(done));
    done += count;
    sealed = sealed.subspan(kSealedBlockBytes);
  }
  return done;
}

void split_blocks(const Buffer& sealed, size_t skip, size_t length, std::vector<Buffer>& wanted,
                  std::vector<Buffer>& rest) {
  STOKEFS_CHECK(skip < kBlockBytes && sealed.size() == sealed_size(skip + length));
  size_t done = 0;
  for (size_t block = 0; block < sealed.size(); block += kSealedBlockBytes, skip = 0) {
    const size_t count = std::min(length, kBlockBytes - skip);
    rest.push_back(sealed.slice(done, block + skip - done));
    wanted.push_back(sealed.slice(block + skip, count));
    done = block + skip + count;
    length -= count;
  }
  rest.push_back(sealed.slice(done, sealed.size() - done));
}

bool are_sound_parts(const Id& blob, uint64_t offset, Bytes wanted, Bytes rest) {
  size_t skip = offset % kBlockBytes;
  if (wanted.size() + rest.size() != sealed_size(skip + wanted.size())) {
    return false;
  }
  for (uint64_t place = offset - skip; !wanted.empty(); place += kBlockBytes, skip = 0) {
    const size_t count = std::min(wanted.size(), kBlockBytes - skip);
    const size_t around = kBlockBytes - count;
    const uint32_t front =
        crc32c(wanted.first(count), placed_crc32c(blob, place, rest.first(skip)));
    if (crc32c(rest.first(around).subspan(skip), front) != load<uint32_t>(rest.subspan(around))) {
      return false;
    }
    wanted = wanted.subspan(count);
    rest = rest.subspan(around + sizeof(uint32_t));
  }
  return true;
}

}  // namespace stokefs
