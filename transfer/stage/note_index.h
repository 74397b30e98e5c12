// Finds a ledger's notes by their keys. While they are few it keeps up with them. Beyond that it is
// built in a few sweeps, since filling a table that is not in memory costs a disk write a note.
// For one thread at a time.
#pragma once

#include <deque>

#include "meta/protocol/receipt.h"
#include "transfer/stage/paged_arena.h"

namespace stokefs {

class NoteIndex {
 public:
  using Notes = std::pmr::deque<ChunkNote>;

  NoteIndex(const Notes& notes, PagedArena& arena, size_t notes_per_bucket)
      : notes_(notes), arena_(arena), notes_per_bucket_(notes_per_bucket), has_twin_(&arena) {}

  // Each takes in the notes that have been appended: the first only if that is cheap.
  void keep_up();
  void catch_up();

  // The numbers of those that it has taken in. They last until the next call.
  std::span<const uint32_t> find(const Id& key);

 private:
  // Of an open hash table. The tag is 0 while it is free, and else a part of the key.
  struct Slot {
    uint32_t tag = 0;
    uint32_t note = 0;
  };

  void insert(std::span<Slot> table, Slot slot);
  std::vector<std::span<Slot>> scatter(std::span<const size_t> counts);

  const Notes& notes_;
  PagedArena& arena_;
  size_t notes_per_bucket_;
  std::vector<Slot> small_table_;
  std::vector<std::span<Slot>> buckets_;  // Each is a table.
  std::pmr::deque<bool> has_twin_;        // For each note taken in: another may have its key.
  uint32_t last_found_ = 0;
  std::vector<uint32_t> found_;
};

}  // namespace stokefs
