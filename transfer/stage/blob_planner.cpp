#include "transfer/stage/blob_planner.h"

#include "meta/protocol/planned_blob.h"

namespace stokefs {
namespace {

constexpr size_t kRecipeBytesAtOnce = 1 * kMiB;

}  // namespace

// Each chunk has blocks of its own. So it can be read without its neighbours, and fails without
// them.
Result<void> BlobPlanner::add(const Found& file, uint64_t file_offset, ChunkNote note) {
  if (note.length == 0) {
    return {};
  }
  if (round_up(length_, kBlockBytes) + note.length > kMaxBlobBytes) {
    TRY(close_blob());
  }
  note.offset = static_cast<uint32_t>(round_up(length_, kBlockBytes));
  length_ = note.offset + note.length;
  notes_.push_back(note);
  recipe_.chunks.push_back({.path = file.path,
                            .extra = file.extra,
                            .origin = file.facts.origin,
                            .flags = file.facts.flags,
                            .size = file.facts.size,
                            .stamp = file.facts.stamp,
                            .file_offset = file_offset,
                            .key = note.key,
                            .offset = note.offset,
                            .length = note.length});
  return page_bytes_ < kRecipeBytesAtOnce ? Result<void>() : put_page();
}

Result<void> BlobPlanner::close_blob() {
  TRY(ledger_.add(planned_blob(page_.upload, blobs_++), notes_));
  page_bytes_ += page_.recipes.emplace_back(encode(recipe_)).size();
  bytes_ += std::exchange(length_, 0);
  notes_.clear();
  recipe_.chunks.clear();
  return {};
}

Result<void> BlobPlanner::put_page() {
  page_bytes_ = 0;
  return put_(std::exchange(page_, {.upload = page_.upload, .first = blobs_}));
}

Result<wire::BackingData> BlobPlanner::finish() {
  if (length_ > 0) {
    TRY(close_blob());
  }
  TRY(put_page());
  return wire::BackingData{.version = page_.upload, .blobs = blobs_, .bytes = bytes_};
}

}  // namespace stokefs
