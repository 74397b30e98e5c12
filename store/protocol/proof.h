// Anyone can forge a checksum, so blocks that pass between clients travel with proofs: their
// digests, as a store has signed them. No I/O happens here.
#pragma once

#include "store/protocol/blob.h"
#include "store/protocol/requests_generated.h"
#include "transport/common/signing.h"

namespace stokefs {

using Proof = wire::BlockProofData;

// A reader of one block needs the whole proof, and a reader of many checks each one's signature.
constexpr uint32_t kMaxProofBlocks = 256;

inline uint32_t block_count(const Proof& proof) {
  return static_cast<uint32_t>(proof.digests.size() / sizeof(Sha256));
}

// Appends proofs for sealed blocks, the first of which is block `first` of the blob.
void prove_blocks(const Signer& signer, const Id& blob, uint32_t first, Bytes sealed,
                  std::vector<Proof>& proofs);

// Succeeds if each proof is genuine and has the next of the sealed blocks, until none is left.
Result<void> check_proofs(std::string_view public_key, const Id& blob, uint32_t first, Bytes sealed,
                          std::span<const Proof> proofs);

}  // namespace stokefs
