// Which chunks the stores have, and where: those of the receipts that a stage has read, and those
// that it has sent. A chunk is *claimed* once this stage knows it to be what a source now holds.
// Thread-safe. It takes about 60 bytes for each chunk, in temporary files once that is much.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <set>

#include "core/hash.h"
#include "meta/protocol/protocol.h"
#include "meta/protocol/receipt.h"
#include "store/protocol/blob.h"
#include "transfer/stage/note_index.h"

namespace stokefs {

constexpr uint64_t kChunkBytes = kMaxBlobBytes;

// A file's chunks, as notes that lack their hashes and offsets.
struct FileChunks {
  Id key;  // Of the first.
  uint64_t stamp = 0;
  uint64_t size = 0;

  static Id key_of(std::string_view path) { return hash_of(bytes_of(path)); }

  [[nodiscard]] uint64_t count() const { return divide_up(size, kChunkBytes); }
  [[nodiscard]] ChunkNote at(uint64_t number) const {
    return {.key = {key.high, key.low + number},
            .stamp = stamp,
            .length = static_cast<uint32_t>(std::min(kChunkBytes, size - (number * kChunkBytes)))};
  }
};

class Ledger {
 public:
  struct Place {
    Id blob;
    uint32_t offset = 0;
    Id hash;
  };

  static constexpr size_t kMostFreshNotes = 2 * kMiB;

  explicit Ledger(size_t most_fresh_notes = kMostFreshNotes)
      : index_(notes_, arena_, most_fresh_notes) {}

  // Once it has more than `most_fresh_notes`, it finds further ones only after this.
  void settle();

  // Without that trust, only a chunk's bytes can claim it.
  void trust_stamps(bool trusts) { trusts_stamps_ = trusts; }

  // Of a blob that it knows, it takes only the new stamps. The holder of one that `may_go` could be
  // removed to make room.
  Result<void> load(const wire::ReceiptData& receipt, bool may_go);

  // These are claimed.
  Result<void> add(const Id& blob, std::span<const ChunkNote> notes);

  bool claim_by_stamp(const ChunkNote& wanted);
  bool claim_by_stamp(const FileChunks& file);  // All of them, or none.
  bool claim_by_hash(const ChunkNote& wanted);

  // Whether reading the chunk could show that the stores have it.
  [[nodiscard]] bool may_have(const ChunkNote& wanted) const;

  // By key and stamp, among the claimed.
  [[nodiscard]] std::optional<Place> find(const ChunkNote& wanted) const;
  [[nodiscard]] bool has_claims() const;

  // The notes that claim_by_hash() has given new stamps, for some blobs at a time.
  std::vector<wire::ReceiptData> take_restamped();

  // Gives the blobs that it forgets.
  std::vector<Id> forget_unclaimed_that_may_go();

 private:
  struct Blob {
    Id id;
    uint32_t first_note = 0;
    bool may_go = false;
    bool is_claimed = false;
    bool is_forgotten = false;
  };

  struct Flags {
    bool is_claimed : 1 = false;
    bool is_restamped : 1 = false;
  };

  template <class Visit>
  void visit_like(const ChunkNote& wanted, const Visit& visit) const;
  [[nodiscard]] size_t blob_of(uint32_t note) const;
  [[nodiscard]] uint32_t end_of(size_t blob) const;
  [[nodiscard]] std::optional<uint32_t> claimed(const ChunkNote& wanted) const;
  [[nodiscard]] std::optional<uint32_t> stamped(const ChunkNote& wanted) const;
  Result<void> append(const Id& blob, std::span<const ChunkNote> notes, bool may_go);
  void claim(uint32_t note);

  std::atomic<bool> trusts_stamps_ = true;
  mutable std::mutex mutex_;
  PagedArena arena_;
  NoteIndex::Notes notes_{&arena_};
  std::pmr::deque<Flags> flags_{&arena_};  // Beside the notes.
  mutable NoteIndex index_;

  std::pmr::deque<Blob> blobs_{&arena_};  // In the order of their notes.
  std::pmr::map<Id, size_t> blob_numbers_{&arena_};
  std::set<size_t> restamped_blobs_;

  // By key and stamp: notes that a second file of the same path has claimed too.
  std::pmr::map<std::pair<Id, uint64_t>, uint32_t> aliases_{&arena_};
};

}  // namespace stokefs
