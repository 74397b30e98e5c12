// Sends the chunks of a tree's plain files that the stores lack. Blocks.
#pragma once

#include "transfer/stage/blob_planner.h"
#include "transfer/stage/tree.h"

namespace stokefs {

// Of the chunks that have to be read.
struct Need {
  uint64_t most_bytes = 0;
  uint64_t least_bytes = 0;  // The rest may prove to be unchanged.
};

class FileSender {
 public:
  // It deals with one part's share, which is the same on every host that has the same listing.
  FileSender(Tree& tree, Intake& intake, Ledger& ledger, uint32_t part, uint32_t parts)
      : tree_(tree), intake_(intake), ledger_(ledger), part_(part), parts_(parts) {}

  // Claims all that stamps show to be unchanged. Fails if another file is archived.
  Result<Need> survey();
  Result<void> send(Packer& packer);
  Result<void> plan(BlobPlanner& planner);

 private:
  using Visit = std::function<Result<void>(const Settled& file, uint64_t number, const ChunkNote&)>;

  Result<void> visit_chunks(const Visit& visit);
  Result<void> visit_unclaimed(const Visit& visit);

  Tree& tree_;
  Intake& intake_;
  Ledger& ledger_;
  uint32_t part_;
  uint32_t parts_;
  uint64_t stripe_ = 0;
};

}  // namespace stokefs
