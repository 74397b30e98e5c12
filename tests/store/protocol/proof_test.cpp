#include "store/protocol/proof.h"

#include "store/client/proof_cache.h"
#include "tests/support/support.h"

namespace stokefs {
namespace {

struct ProvenBlob {
  ProvenBlob() { prove_blocks(signer, blob, 0, sealed.bytes(), proofs); }

  [[nodiscard]] bool passes(const Buffer& all, uint32_t first, uint32_t count,
                            std::span<const Proof> given) const {
    const Bytes part = all.bytes().subspan(first * kSealedBlockBytes, count * kSealedBlockBytes);
    return static_cast<bool>(check_proofs(signer.public_key(), blob, first, part, given));
  }

  static constexpr uint32_t kBlocks = kMaxProofBlocks + 10;
  Signer signer{Key::random()};
  Id blob = Id::random();
  std::string content = pattern(kBlocks * kBlockBytes);
  Buffer sealed = sealed_copy(blob, content);
  std::vector<Proof> proofs;
};

}  // namespace

TEST_CASE("any stretch of proven blocks passes, with the proofs that a cache finds for it") {
  const ProvenBlob proven;
  ProofCache cache(kMiB);
  cache.add(proven.proofs);
  const auto [first, count] = GENERATE(std::pair(0U, ProvenBlob::kBlocks), std::pair(7U, 1U),
                                       std::pair(255U, 2U), std::pair(256U, 10U));
  CHECK(proven.passes(proven.sealed, first, count,
                      cache.find({.blob = proven.blob, .first = first, .count = count})));
  CHECK(cache.find({.blob = proven.blob, .first = first, .count = ProvenBlob::kBlocks + 1 - first})
            .empty());
}

TEST_CASE("blocks whose checksums have been forged do not pass with any proof") {
  ProvenBlob proven;
  proven.content[(3 * kBlockBytes) + 1] ^= 1;
  const Buffer forged = sealed_copy(proven.blob, proven.content);
  const Proof& genuine = proven.proofs[0];
  CHECK(proven.passes(forged, 0, 3, {&genuine, 1}));
  CHECK(!proven.passes(forged, 0, 4, {&genuine, 1}));
  CHECK(!proven.passes(forged, 0, 4, {}));

  std::vector<Proof> tried;
  const Bytes front = forged.bytes().first(4 * kSealedBlockBytes);
  prove_blocks(Signer(Key::random()), proven.blob, 0, front, tried);
  tried.push_back(
      {.blob = proven.blob, .digests = tried[0].digests, .signature = genuine.signature});
  tried.push_back({.blob = proven.blob, .digests = tried[0].digests, .signature = ""});

  // Genuine proofs of the same bytes, elsewhere.
  const Id other = Id::random();
  prove_blocks(proven.signer, other, 0, sealed_copy(other, proven.content).bytes(), tried);
  tried.back().blob = proven.blob;
  const Bytes plain = bytes_of(proven.content).first(4 * kBlockBytes);
  prove_blocks(proven.signer, proven.blob, 8, sealed_copy(proven.blob, 8, plain).bytes(), tried);
  tried.back().first = 0;
  for (const Proof& proof : tried) {
    CHECK(!proven.passes(forged, 0, 4, {&proof, 1}));
  }
}

TEST_CASE("proofs must cover all of the blocks, and none may come along unchecked") {
  const ProvenBlob proven;
  CHECK(!proven.passes(proven.sealed, 255, 2, std::span(proven.proofs).first(1)));
  CHECK(!proven.passes(proven.sealed, 255, 2, std::span(proven.proofs).last(1)));
  CHECK(!proven.passes(proven.sealed, 0, 1, proven.proofs));
}

TEST_CASE("a store does not sign damaged blocks, and a cache of proofs keeps to its budget") {
  const ProvenBlob proven;
  proven.sealed.bytes()[5000] ^= 1U;
  std::vector<Proof> proofs;
  prove_blocks(proven.signer, proven.blob, 0, proven.sealed.bytes(), proofs);
  REQUIRE(proofs.size() == 1);
  CHECK(proofs[0].first == kMaxProofBlocks);

  ProofCache cache(kKiB);
  cache.add(proven.proofs);
  CHECK(cache.used_bytes() <= kKiB);
  CHECK(cache.find({.blob = proven.blob, .first = kMaxProofBlocks, .count = 1}).size() == 1);
}

}  // namespace stokefs
