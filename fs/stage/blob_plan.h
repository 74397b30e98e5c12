// Which bytes of which source files make up one blob.
#pragma once

#include "fs/stage/listing.h"
#include "store/blob.h"

namespace stokefs {

struct BlobPlan {
  // An empty file has an empty part, so that it too is checked.
  struct Part {
    const std::string* folder = nullptr;  // Owned by the listing.
    std::string name;
    Stamp stamp;
    uint64_t file_offset = 0;
    uint32_t blob_offset = 0;
    uint32_t length = 0;
  };

  Id blob = Id::random();
  uint32_t length = 0;  // With none, there is nothing to store.
  std::vector<Part> parts;

  // Gives the sealed blocks. Fails if a file is not, after reading, as it was listed. Blocks.
  [[nodiscard]] Result<Buffer> read() const;
};

}  // namespace stokefs
