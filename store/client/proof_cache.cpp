#include "store/client/proof_cache.h"

namespace stokefs {
namespace {

uint64_t memory_for(const Proof& proof) {
  constexpr uint64_t kBytesAround = 320;  // With the signature, the map's and the allocator's.
  return proof.digests.size() + kBytesAround;
}

}  // namespace

void ProofCache::add(std::span<const Proof> proofs) {
  for (const Proof& proof : proofs) {
    if (const Key key{proof.blob, proof.first, block_count(proof)}; proofs_.use(key) == nullptr) {
      used_bytes_ += memory_for(proofs_.put(key, proof));
    }
  }
  while (used_bytes_ > budget_bytes_) {
    used_bytes_ -= memory_for(proofs_.oldest());
    proofs_.erase_oldest();
  }
}

std::vector<Proof> ProofCache::find(const wire::BlockRangeData& blocks) const {
  std::vector<Proof> found;
  for (uint32_t next = blocks.first; next < blocks.first + blocks.count;) {
    const Proof* proof = proofs_.find_between(
        {blocks.blob, minus_or_zero(next, kMaxProofBlocks), 0}, {blocks.blob, next, UINT32_MAX},
        [next](const Proof& each) { return each.first + block_count(each) > next; });
    if (proof == nullptr) {
      return {};
    }
    found.push_back(*proof);
    next = proof->first + block_count(*proof);
  }
  return found;
}

}  // namespace stokefs
