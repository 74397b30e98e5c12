// Lays a listing out as blobs and index segments. Reads no file.
#pragma once

#include "fs/stage/blob_plan.h"

namespace stokefs {

// Takes the output as it is ready. An error ends the packing.
class PackSink {
 public:
  virtual ~PackSink() = default;
  virtual Result<void> add_blob(BlobPlan plan) = 0;
  virtual Result<void> add_segment(const Buffer& segment) = 0;
};

// Uses up the listing's entries, and gives the first position of each segment.
Result<std::vector<uint32_t>> pack(Listing& listing, const Id& version, PackSink& sink);

// The least room that the listing's blobs can take on the stores.
uint64_t least_stored_bytes(const Listing& listing);

}  // namespace stokefs
