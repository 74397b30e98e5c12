#include "client/disk_cache/cached_blob.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "core/checksum.h"

namespace stokefs {
namespace {

constexpr size_t kBlocks = kMaxBlobBytes / kBlockBytes;
constexpr size_t kTableBytes = kBlocks * sizeof(uint32_t);
static_assert(kTableBytes == kPageBytes);
constexpr size_t kProofsStart = kTableBytes + kMaxBlobBytes;

// Blocks bypass the page cache, which gets them through the mount; checksums do not. Where the file
// system refuses that, `transfer` runs again without.
template <class Transfer>
auto directly(const Fd& fd, const Transfer& transfer) {
  fcntl(fd.get(), F_SETFL, O_DIRECT);
  auto outcome = transfer();
  fcntl(fd.get(), F_SETFL, 0);
  return outcome ? outcome : transfer();
}

template <class T>
MutableBytes bytes_in(std::vector<T>& items) {
  return {reinterpret_cast<uint8_t*>(items.data()), items.size() * sizeof(T)};
}

}  // namespace

// One for each block. A block's digest is the same in every proof, so overlapping ones do not spoil
// each other.
struct CachedBlob::ProofSlot {
  uint32_t crc = 0;
  uint16_t first = 0;  // Of the last proof that had the block.
  uint16_t count = 0;
  std::array<uint8_t, kSignatureBytes> signature{};
  Sha256 digest{};

  [[nodiscard]] uint32_t checksum(const Id& blob, uint64_t number) const {
    return placed_crc32c(blob, number, memory_of(*this).subspan(sizeof(crc)));
  }
};

CachedBlob::CachedBlob(Fd fd, const Id& blob)
    : fd_(std::move(fd)), blob_(blob), checksums_(kBlocks) {}

Result<CachedBlob> CachedBlob::open(const Path& folder, const Id& blob, Use use) {
  const int flags = O_NOFOLLOW | O_NONBLOCK | (use == Use::read ? O_RDONLY : O_RDWR | O_CREAT);
  CachedBlob file(TRY(open_file(folder / blob.hex(), flags)), blob);
  posix_fadvise(file.fd_.get(), 0, 0, POSIX_FADV_RANDOM);
  TRY(read_at(file.fd_.get(), bytes_in(file.checksums_), 0));
  return file;
}

uint32_t CachedBlob::checksum(size_t number, Bytes block) const {
  return std::max(placed_crc32c(blob_, number * kBlockBytes, block.first(kBlockBytes)), 1U);
}

std::vector<bool> CachedBlob::written(size_t first, size_t count) const {
  STOKEFS_CHECK(first + count <= kBlocks);
  const auto wanted = std::span(checksums_).subspan(first, count);
  return {wanted.begin(), wanted.end()};
}

std::vector<bool> CachedBlob::read(size_t first, MutableBytes into) const {
  std::vector<bool> good = written(first, into.size() / kBlockBytes);
  const auto count =
      directly(fd_, [&] { return read_at(fd_.get(), into, kTableBytes + (first * kBlockBytes)); });
  for (size_t i = 0; i < good.size(); ++i) {
    good[i] = good[i] && count && (i + 1) * kBlockBytes <= *count &&
              checksums_[first + i] == checksum(first + i, into.subspan(i * kBlockBytes));
  }
  return good;
}

Result<void> CachedBlob::write(size_t first, Bytes blocks) {
  STOKEFS_CHECK(first + (blocks.size() / kBlockBytes) <= kBlocks);
  TRY(directly(fd_,
               [&] { return write_at(fd_.get(), blocks, kTableBytes + (first * kBlockBytes)); }));
  for (size_t i = 0; i < blocks.size() / kBlockBytes; ++i) {
    checksums_[first + i] = checksum(first + i, blocks.subspan(i * kBlockBytes));
  }
  return write_at(fd_.get(), bytes_in(checksums_), 0);
}

// Empty unless all are sound.
std::vector<CachedBlob::ProofSlot> CachedBlob::slots(uint32_t first, uint32_t count) const {
  std::vector<ProofSlot> found(count);
  if (!read_at(fd_.get(), bytes_in(found), kProofsStart + (first * sizeof(ProofSlot)))) {
    return {};
  }
  for (uint32_t number = first; const ProofSlot& slot : found) {
    if (slot.crc != slot.checksum(blob_, number) || number < slot.first ||
        number - slot.first >= slot.count) {
      return {};
    }
    ++number;
  }
  return found;
}

std::vector<Proof> CachedBlob::proofs(uint32_t first, uint32_t count) const {
  std::vector<Proof> found;
  for (uint32_t next = first; next < first + count;) {
    const std::vector<ProofSlot> own = slots(next, 1);
    const std::vector<ProofSlot> all = own.empty() ? own : slots(own[0].first, own[0].count);
    if (all.empty()) {
      return {};
    }
    Proof proof{
        .blob = blob_, .first = own[0].first, .signature = std::string(text_of(own[0].signature))};
    for (const ProofSlot& slot : all) {
      proof.digests += text_of(slot.digest);
    }
    next = proof.first + block_count(proof);
    found.push_back(std::move(proof));
  }
  return found;
}

Result<void> CachedBlob::write_proof(const Proof& proof) {
  std::vector<ProofSlot> all(block_count(proof),
                             {.first = static_cast<uint16_t>(proof.first),
                              .count = static_cast<uint16_t>(block_count(proof))});
  for (size_t i = 0; i < all.size(); ++i) {
    std::copy_n(proof.signature.begin(), std::min(proof.signature.size(), kSignatureBytes),
                all[i].signature.begin());
    all[i].digest = load<Sha256>(bytes_of(proof.digests).subspan(i * sizeof(Sha256)));
    all[i].crc = all[i].checksum(blob_, proof.first + i);
  }
  return write_at(fd_.get(), bytes_in(all), kProofsStart + (proof.first * sizeof(ProofSlot)));
}

uint64_t CachedBlob::room_for(const Proof& proof) {
  return round_up(block_count(proof) * sizeof(ProofSlot), kPageBytes) + kPageBytes;
}

bool CachedBlob::has_room_for(size_t first, size_t count) const {
  const auto begin = static_cast<off_t>(kTableBytes + (first * kBlockBytes));
  const off_t hole = lseek(fd_.get(), begin, SEEK_HOLE);
  if (hole < begin + static_cast<off_t>(count * kBlockBytes)) {
    return false;
  }
  // A file system that cannot find holes says that there are none.
  const off_t size = lseek(fd_.get(), 0, SEEK_END);
  return lseek(fd_.get(), 0, SEEK_HOLE) < size || std::cmp_greater_equal(disk_bytes(), size);
}

uint64_t CachedBlob::disk_bytes() const {
  struct stat status{};
  fstat(fd_.get(), &status);
  return uint64_t{512} * status.st_blocks;
}

}  // namespace stokefs
