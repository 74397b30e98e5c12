#include "transfer/stage/packer.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr size_t kChunksPerBlob = 8192;
constexpr size_t kBatchesInMemory = 16;

// A parallel file system is slow on each file, so one blob's files are shared out among threads.
constexpr size_t kLeastTasks = 64;
constexpr size_t kMaxFilesPerTask = 32;

// From this size on a file starts on a block, so that reading one of its pages fetches one block.
constexpr uint64_t kAlignedFileBytes = 256 * kKiB;

uint32_t offset_for(const Chunk& chunk, uint32_t free_from) {
  const bool is_aligned = chunk.note.length >= kAlignedFileBytes || chunk.file_offset > 0;
  return static_cast<uint32_t>(round_up(free_from, is_aligned ? kBlockBytes : 1));
}

}  // namespace

uint64_t least_stored_bytes(uint64_t bytes) {
  const uint64_t rest = bytes % kMaxBlobBytes;
  return (bytes / kMaxBlobBytes * stored_size(kMaxBlobBytes)) + (rest > 0 ? stored_size(rest) : 0);
}

Result<void> Packer::Lane::add(Chunk chunk) {
  if (chunk.note.length == kMaxBlobBytes) {
    return packer_.submit({std::move(chunk)}, kMaxBlobBytes);
  }
  if (offset_for(chunk, length_) + chunk.note.length > kMaxBlobBytes ||
      chunks_.size() == kChunksPerBlob) {
    TRY(flush());
  }
  chunk.note.offset = offset_for(chunk, length_);
  length_ = chunk.note.offset + chunk.note.length;
  chunks_.push_back(std::move(chunk));
  return {};
}

Result<void> Packer::Lane::flush() {
  return chunks_.empty() ? Result<void>()
                         : packer_.submit(std::exchange(chunks_, {}), std::exchange(length_, 0));
}

struct Packer::Batch {
  Id blob;
  std::vector<Chunk> chunks;
  Buffer memory;
  uint64_t source_bytes = 0;  // Archives tell of their own progress.
  std::atomic<size_t> unfilled = 0;
};

Result<void> Packer::submit(std::vector<Chunk> chunks, uint32_t length) {
  TRY(context_.cancel_token().wait([this] {
    const bool has_room = *open_batches_ < kBatchesInMemory;
    *open_batches_ += has_room ? 1 : 0;
    return has_room;
  }));
  const size_t count = chunks.size();
  const size_t step = chunks.front().source == nullptr
                          ? count
                          : std::clamp<size_t>(count / kLeastTasks, 1, kMaxFilesPerTask);
  const auto batch = std::make_shared<Batch>();
  batch->blob = spread_id(next_number_++);
  batch->chunks = std::move(chunks);
  batch->memory = Buffer(sealed_size(length));
  batch->unfilled = count;
  for (const Chunk& chunk : batch->chunks) {
    batch->source_bytes += chunk.source != nullptr ? chunk.note.length : 0;
  }
  for (size_t first = 0; first < count; first += step) {
    const auto some = std::span(batch->chunks).subspan(first, std::min(step, count - first));
    tasks_.submit([this, batch, some]() -> Result<void> {
      TRY(fill(*batch, some));
      if (batch->unfilled.fetch_sub(some.size()) == some.size()) {
        TRY(seal(*batch));
      }
      return {};
    });
  }
  return {};
}

// A chunk that need not be sent loses its length.
Result<void> Packer::fill(Batch& batch, std::span<Chunk> chunks) {
  const auto place_of = [&](const Chunk& chunk) {
    return batch.memory.bytes().subspan(chunk.note.offset, chunk.note.length);
  };
  std::vector<Chunk*> needed;
  std::map<Source*, std::vector<Source::Read>> reads;
  for (Chunk& chunk : chunks) {
    if (!send_ && !ledger_.may_have(chunk.note)) {
      continue;
    }
    needed.push_back(&chunk);
    if (chunk.source != nullptr) {
      reads[chunk.source].push_back({chunk.file.get(), chunk.file_offset, place_of(chunk)});
    } else {
      copy_bytes(std::exchange(chunk.bytes, {}).bytes(), place_of(chunk));
    }
  }
  for (const auto& [source, some] : reads) {
    TRY(source->read(some));
  }
  for (Chunk* chunk : needed) {
    chunk->note.hash = hash_of(place_of(*chunk));
    if (chunk->note.length > 0 && ledger_.claim_by_hash(chunk->note)) {
      chunk->note.length = 0;
    }
  }
  return {};
}

Result<void> Packer::seal(Batch& batch) {
  SealedBlob blob;
  blob.id = batch.blob;
  const MutableBytes memory = batch.memory.bytes();
  for (const Chunk& chunk : batch.chunks) {
    if (chunk.note.length == 0) {
      continue;
    }
    ChunkNote& note = blob.notes.emplace_back(chunk.note);
    note.offset = offset_for(chunk, blob.length);
    std::ranges::fill(memory.subspan(blob.length, note.offset - blob.length), 0);
    copy_bytes(memory.subspan(chunk.note.offset, note.length), memory.subspan(note.offset));
    blob.length = note.offset + note.length;
    bytes_sent_ += note.length;
  }
  stored_bytes_ += blob.length > 0 ? stored_size(blob.length) : 0;
  const Action close = [&context = context_, open = open_batches_, bytes = batch.source_bytes] {
    context.advance(bytes);
    context.cancel_token().change([&] { --*open; });
  };
  if (blob.length == 0 || !send_) {
    close();
    return {};
  }
  if (reservations_ != nullptr && blob.length == kMaxBlobBytes) {
    if (auto reservation = reservations_->take()) {
      blob.id = reservation->blob;
      blob.reserved = std::move(reservation->stores);
    }
  }
  blob.blocks = batch.memory.slice(0, sealed_size(blob.length));
  seal_blocks(blob.id, blob.blocks.bytes(), blob.length);
  TRY(ledger_.add(blob.id, blob.notes));
  return send_(std::move(blob), close);
}

Result<void> Packer::finish() {
  TRY(tasks_.finish());
  return context_.cancel_token().wait([this] { return *open_batches_ == 0; });
}

}  // namespace stokefs
