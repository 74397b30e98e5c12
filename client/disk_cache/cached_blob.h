// One blob's file in a node's cache: a page of checksums, then whichever blocks have been fetched,
// with holes for the rest, and then any proofs for them. docs/formats.md has the layout. All of it
// blocks.
//
// Nothing is synced and nothing is locked. A block counts only if its checksum holds, so a crash, a
// writer at work and damage all look like a miss.
#pragma once

#include "core/file.h"
#include "store/protocol/proof.h"

namespace stokefs {

class CachedBlob {
 public:
  enum class Use : uint8_t { read, write };

  static Result<CachedBlob> open(const Path& folder, const Id& blob, Use use);

  // Whether each of `count` blocks from `first` on has been written. It may have been damaged.
  [[nodiscard]] std::vector<bool> written(size_t first, size_t count) const;

  // Fills page-aligned memory with the blocks from `first` on, and says which of them are good.
  [[nodiscard]] std::vector<bool> read(size_t first, MutableBytes into) const;

  // The memory is page-aligned, and whole blocks.
  Result<void> write(size_t first, Bytes blocks);

  // As check_proofs() wants them. Empty unless every block has one.
  [[nodiscard]] std::vector<Proof> proofs(uint32_t first, uint32_t count) const;
  Result<void> write_proof(const Proof& proof);
  static uint64_t room_for(const Proof& proof);

  // Whether writing these blocks would take no more of the disk, whatever is in them now.
  [[nodiscard]] bool has_room_for(size_t first, size_t count) const;
  [[nodiscard]] uint64_t disk_bytes() const;

 private:
  struct ProofSlot;

  CachedBlob(Fd fd, const Id& blob);

  [[nodiscard]] std::vector<ProofSlot> slots(uint32_t first, uint32_t count) const;
  [[nodiscard]] uint32_t checksum(size_t number, Bytes block) const;

  Fd fd_;
  Id blob_;
  std::vector<uint32_t> checksums_;  // Zero for a block that was never written.
};

}  // namespace stokefs
