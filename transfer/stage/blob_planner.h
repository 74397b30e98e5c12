// Lays chunks out in the planned blobs of an on-demand version, and reads none of them. Blocks.
#pragma once

#include "transfer/stage/packer.h"

namespace stokefs {

class BlobPlanner {
 public:
  using Put = std::function<Result<void>(wire::PutRecipesData)>;

  BlobPlanner(const Id& version, Ledger& ledger, Put put)
      : ledger_(ledger), put_(std::move(put)), page_{.upload = version} {}

  Result<void> add(const Found& file, uint64_t file_offset, ChunkNote note);

  // Gives the backing, but for its sources and its owner.
  Result<wire::BackingData> finish();

 private:
  Result<void> close_blob();
  Result<void> put_page();

  Ledger& ledger_;
  Put put_;
  wire::RecipeData recipe_;
  std::vector<ChunkNote> notes_;
  uint32_t length_ = 0;
  wire::PutRecipesData page_;
  size_t page_bytes_ = 0;
  uint32_t blobs_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace stokefs
