#include "transfer/stage/note_index.h"

namespace stokefs {
namespace {

constexpr size_t kSlotsPerWrite = 8192;

// The keys of one file's chunks are consecutive, and must not crowd together.
uint32_t tag_of(const Id& key) {
  return std::max(static_cast<uint32_t>((key.low * 0x9E3779B97F4A7C15ULL) >> 32U), 1U);
}

size_t bucket_of(const Id& key, size_t buckets) {
  return (key.high + key.low) % buckets;
}

size_t home_of(uint32_t tag, size_t slots) {
  return (uint64_t{tag} * slots) >> 32U;
}

size_t slots_for(size_t notes) {
  return notes + (notes / 2) + 1;
}

}  // namespace

void NoteIndex::insert(std::span<Slot> table, Slot slot) {
  size_t place = home_of(slot.tag, table.size());
  for (; table[place].tag != 0; place = (place + 1) % table.size()) {
    if (table[place].tag == slot.tag) {
      has_twin_[slot.note] = has_twin_[table[place].note] = true;
    }
  }
  table[place] = slot;
}

void NoteIndex::keep_up() {
  if (notes_.size() > notes_per_bucket_) {
    return;
  }
  auto first = static_cast<uint32_t>(has_twin_.size());
  has_twin_.resize(notes_.size());
  if (small_table_.size() < slots_for(notes_.size())) {
    small_table_.assign(slots_for(2 * notes_.size()), {});
    buckets_ = {small_table_};
    first = 0;
  }
  for (uint32_t note = first; note < notes_.size(); ++note) {
    insert(small_table_, {tag_of(notes_[note].key), note});
  }
}

// Gives the buckets, each with its slots at its front, in no order.
std::vector<std::span<NoteIndex::Slot>> NoteIndex::scatter(std::span<const size_t> counts) {
  std::pmr::polymorphic_allocator<Slot> allocator(&arena_);
  std::vector<std::span<Slot>> buckets;
  std::vector<Slot*> ends;
  for (const size_t count : counts) {
    buckets.emplace_back(allocator.allocate(slots_for(count)), slots_for(count));
    ends.push_back(buckets.back().data());
  }
  std::vector<std::vector<Slot>> unwritten(counts.size());
  const auto write = [&](size_t bucket) {
    ends[bucket] = std::ranges::copy(unwritten[bucket], ends[bucket]).out;
    unwritten[bucket].clear();
  };
  for (uint32_t number = 0; const ChunkNote& note : notes_) {
    const size_t bucket = bucket_of(note.key, counts.size());
    unwritten[bucket].push_back({tag_of(note.key), number++});
    if (unwritten[bucket].size() == kSlotsPerWrite) {
      write(bucket);
    }
  }
  for (size_t bucket = 0; bucket < counts.size(); ++bucket) {
    write(bucket);
  }
  return buckets;
}

void NoteIndex::catch_up() {
  keep_up();
  if (has_twin_.size() == notes_.size()) {
    return;
  }
  has_twin_.resize(notes_.size());
  std::vector<size_t> counts(divide_up(notes_.size(), notes_per_bucket_));
  for (const ChunkNote& note : notes_) {
    ++counts[bucket_of(note.key, counts.size())];
  }
  buckets_ = scatter(counts);
  std::vector<Slot> table = std::exchange(small_table_, {});
  for (size_t number = 0; number < buckets_.size(); ++number) {
    table.assign(buckets_[number].size(), {});
    for (const Slot slot : buckets_[number].first(counts[number])) {
      insert(table, slot);
    }
    std::ranges::copy(table, buckets_[number].begin());
  }
}

// A stage mostly asks for notes in the order in which they were packed.
std::span<const uint32_t> NoteIndex::find(const Id& key) {
  found_.clear();
  for (const uint32_t guess : {last_found_ + 1, last_found_}) {
    if (guess < has_twin_.size() && notes_[guess].key == key && !has_twin_[guess]) {
      found_.push_back(last_found_ = guess);
      return found_;
    }
  }
  if (buckets_.empty()) {
    return found_;
  }
  const std::span<const Slot> table = buckets_[bucket_of(key, buckets_.size())];
  for (size_t place = home_of(tag_of(key), table.size()); table[place].tag != 0;
       place = (place + 1) % table.size()) {
    if (table[place].tag == tag_of(key) && notes_[table[place].note].key == key) {
      found_.push_back(last_found_ = table[place].note);
    }
  }
  return found_;
}

}  // namespace stokefs
