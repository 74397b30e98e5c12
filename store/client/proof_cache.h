// The newest proofs that a client has, for passing on with their blocks. Belongs to one event loop.
#pragma once

#include "core/lru_map.h"
#include "store/protocol/proof.h"

namespace stokefs {

class ProofCache {
 public:
  explicit ProofCache(uint64_t budget_bytes) : budget_bytes_(budget_bytes) {}

  // Only genuine ones.
  void add(std::span<const Proof> proofs);

  // As check_proofs() wants them. Empty unless every block has one.
  [[nodiscard]] std::vector<Proof> find(const wire::BlockRangeData& blocks) const;

  [[nodiscard]] uint64_t used_bytes() const { return used_bytes_; }

 private:
  using Key = std::tuple<Id, uint32_t, uint32_t>;  // The blob, the first block and the count.

  uint64_t budget_bytes_;
  uint64_t used_bytes_ = 0;
  LruMap<Key, Proof> proofs_;
};

using SharedProofs = std::shared_ptr<ProofCache>;

}  // namespace stokefs
