// Writes a tree's index, once the stores have all of its chunks, and works out its digest. Blocks.
#pragma once

#include "transfer/stage/tree.h"

namespace stokefs {

struct WrittenIndex {
  std::vector<uint32_t> starts;  // Of its segments.
  std::pmr::set<Id> blobs;
  Id digest;      // docs/formats.md defines it.
  Id attributes;  // Of the rest that a mount shows, but for the times of folders.
  bool has_xattrs = false;
};

using PutSegment = std::function<Result<void>(uint32_t number, const Buffer& segment)>;

// Fails if twins differ.
Result<WrittenIndex> write_index(Tree& tree, Intake& intake, const Ledger& ledger,
                                 const Id& version, const PutSegment& put);

}  // namespace stokefs
