#include "store/protocol/proof.h"

#include <algorithm>

namespace stokefs {
namespace {

std::string statement_of(const Proof& proof) {
  return fmt::format("blocks {} {} {}", proof.blob.hex(), proof.first, proof.digests);
}

std::string digests_of(Bytes sealed) {
  std::string digests;
  for (; !sealed.empty(); sealed = sealed.subspan(kSealedBlockBytes)) {
    digests += text_of(sha256(sealed.first(kBlockBytes)));
  }
  return digests;
}

// Takes up to `count` blocks from the front.
Bytes take_blocks(Bytes& sealed, size_t count) {
  const Bytes front = sealed.first(std::min(sealed.size(), count * kSealedBlockBytes));
  sealed = sealed.subspan(front.size());
  return front;
}

}  // namespace

void prove_blocks(const Signer& signer, const Id& blob, uint32_t first, Bytes sealed,
                  std::vector<Proof>& proofs) {
  for (; !sealed.empty(); first += kMaxProofBlocks) {
    const Bytes blocks = take_blocks(sealed, kMaxProofBlocks);
    if (check_blocks(blob, first, blocks)) {
      Proof proof{.blob = blob, .first = first, .digests = digests_of(blocks)};
      proof.signature = signer.sign(statement_of(proof));
      proofs.push_back(std::move(proof));
    }
  }
}

Result<void> check_proofs(std::string_view public_key, const Id& blob, uint32_t first, Bytes sealed,
                          std::span<const Proof> proofs) {
  const auto unproven = [&] {
    return fail(Errc::damaged, "block {} of blob {} is not as a store has signed it", first,
                blob.hex());
  };
  for (const Proof& proof : proofs) {
    if (sealed.empty() || proof.blob != blob || proof.first > first ||
        first - proof.first >= block_count(proof) ||
        !is_signed(statement_of(proof), proof.signature, public_key)) {
      return unproven();
    }
    const uint32_t skipped = first - proof.first;
    const std::string digests = digests_of(take_blocks(sealed, block_count(proof) - skipped));
    if (proof.digests.compare(skipped * sizeof(Sha256), digests.size(), digests) != 0) {
      return unproven();
    }
    first = proof.first + block_count(proof);
  }
  if (!sealed.empty()) {
    return unproven();
  }
  return {};
}

}  // namespace stokefs
