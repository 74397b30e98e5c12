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
#include "transfer/stage/paged_arena.h"
#include "transfer/stage/paged_array.h"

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
    bool has_twin : 1 = false;  // Another note has the same key.
  };

  template <class Visit>
  void visit_like(const ChunkNote& wanted, const Visit& visit) const;
  [[nodiscard]] size_t slot_of(const Id& key) const;
  [[nodiscard]] size_t next_slot(size_t slot) const {
    return slot + 1 < slots_.size() ? slot + 1 : 0;
  }
  [[nodiscard]] size_t blob_of(uint32_t note) const;
  [[nodiscard]] uint32_t end_of(size_t blob) const;
  [[nodiscard]] std::optional<uint32_t> claimed(const ChunkNote& wanted) const;
  [[nodiscard]] std::optional<uint32_t> stamped(const ChunkNote& wanted) const;
  [[nodiscard]] bool is_only_match(uint32_t number, const ChunkNote& wanted) const;
  Result<void> append(const Id& blob, std::span<const ChunkNote> notes, bool may_go);
  void insert(uint32_t first);
  void count_access() const;
  void claim(uint32_t note);

  std::atomic<bool> trusts_stamps_ = true;
  mutable std::mutex mutex_;
  PagedArray<ChunkNote> notes_;
  mutable uint64_t accesses_ = 0;
  PagedArena arena_;
  std::pmr::deque<Flags> flags_{&arena_};  // Beside the notes.
  mutable uint32_t next_found_ = 0;        // The index mostly asks in the order of the notes.

  // An open hash table of notes, by key. A slot's tag is 0 while it is free, and else a part of its
  // key, so that a search seldom touches another note.
  PagedArray<uint32_t> slots_;
  PagedArray<uint16_t> tags_;

  std::pmr::deque<Blob> blobs_{&arena_};  // In the order of their notes.
  std::pmr::map<Id, size_t> blob_numbers_{&arena_};
  std::set<size_t> restamped_blobs_;

  // By key and stamp: notes that a second file of the same path has claimed too.
  std::pmr::map<std::pair<Id, uint64_t>, uint32_t> aliases_{&arena_};
};

}  // namespace stokefs
