// Decides whether to believe a peer. Holders of a grant believe only what a server vouches for.
// Holders of the cluster's key go by checksums, since any of them could sign as a server.
// Belongs to one event loop.
#pragma once

#include "client/peer/protocol.h"
#include "core/work_pool.h"
#include "store/client/blob_reader.h"

namespace stokefs::peer {

class Verifier {
 public:
  Verifier(EventLoop& loop, const Peer& self, uint64_t memory_bytes);

  // Of the blocks that the mount may pass on. Null if its peers need none.
  [[nodiscard]] const SharedProofs& proofs() const { return proofs_; }

  // `signer` is the servers' public key. `done` may run inside the call.
  void check_blocks(const BlobRange& blocks, const Reply<wire::BlocksReplyData>& reply,
                    const std::string& signer, const Callback<void>& done);

  // The digest comes from the version's manifest.
  [[nodiscard]] bool can_check_segment(std::string_view digest) const {
    return !proofs_ || !digest.empty();
  }
  [[nodiscard]] Result<void> check_segment(std::string_view digest, Bytes segment) const;

 private:
  SharedProofs proofs_;
  WorkPool checkers_;
};

}  // namespace stokefs::peer
