#include "client/peer/verifier.h"

namespace stokefs::peer {
namespace {

constexpr size_t kCheckingThreads = 8;

}  // namespace

Verifier::Verifier(EventLoop& loop, const Peer& self, uint64_t memory_bytes)
    : proofs_(self.grant.empty() ? nullptr : std::make_shared<ProofCache>(memory_bytes)),
      checkers_(loop, kCheckingThreads) {}

void Verifier::check_blocks(const BlobRange& blocks, const Reply<wire::BlocksReplyData>& reply,
                            const std::string& signer, const Callback<void>& done) {
  if (reply.payload.size() != sealed_size(blocks.length)) {
    done(fail(Errc::damaged, "its reply has the wrong size"));
    return;
  }
  const uint32_t first = blocks_of(blocks).first;
  const Result<void> intact = stokefs::check_blocks(blocks.blob, first, reply.payload.bytes());
  if (!intact || !proofs_) {
    done(intact);
    return;
  }
  const auto held = std::make_shared<const Reply<wire::BlocksReplyData>>(reply);
  checkers_.submit<void>(
      [held, signer, blob = blocks.blob, first] {
        return check_proofs(signer, blob, first, held->payload.bytes(), held->body.proofs);
      },
      [this, held, done](const Result<void>& proven) {
        if (proven) {
          proofs_->add(held->body.proofs);
        }
        done(proven);
      });
}

Result<void> Verifier::check_segment(std::string_view digest, Bytes segment) const {
  if (proofs_ && text_of(sha256(segment)) != digest) {
    return fail(Errc::damaged, "its segment of the index is not the one that was staged");
  }
  return {};
}

}  // namespace stokefs::peer
