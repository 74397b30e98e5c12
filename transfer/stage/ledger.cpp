#include "transfer/stage/ledger.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr size_t kLeastSlots = 1024;
constexpr size_t kRestampedBytesAtOnce = 4 * kMiB;

// An access maps up to 64 KiB. The slots are worth keeping mapped, while they are not too many.
constexpr uint64_t kAccessesPerRelease = 2048;
constexpr size_t kMostResidentSlots = 90 * kMiB;

// So many notes' slots are on their way from memory while one is filled.
constexpr uint32_t kSlotsAhead = 16;

uint16_t tag_of(const Id& key) {
  return std::max<uint16_t>(static_cast<uint16_t>(key.high + key.low), 1);
}

}  // namespace

// The keys of one file's chunks are consecutive, and must not crowd together.
size_t Ledger::slot_of(const Id& key) const {
  return ((key.low * 0x9E3779B97F4A7C15ULL) >> 16U) % slots_.size();
}

void Ledger::count_access() const {
  if (++accesses_ % kAccessesPerRelease == 0) {
    notes_.release_memory();
    if (slots_.size() > kMostResidentSlots) {
      slots_.release_memory();
      tags_.release_memory();
    }
  }
}

size_t Ledger::blob_of(uint32_t note) const {
  return std::ranges::upper_bound(blobs_, note, {}, &Blob::first_note) - blobs_.begin() - 1;
}

uint32_t Ledger::end_of(size_t blob) const {
  return blob + 1 < blobs_.size() ? blobs_[blob + 1].first_note
                                  : static_cast<uint32_t>(notes_.size());
}

// Those of the same key and length.
template <class Visit>
void Ledger::visit_like(const ChunkNote& wanted, const Visit& visit) const {
  if (slots_.size() == 0) {
    return;
  }
  count_access();
  for (size_t slot = slot_of(wanted.key); tags_[slot] != 0; slot = next_slot(slot)) {
    if (tags_[slot] != tag_of(wanted.key)) {
      continue;
    }
    const uint32_t number = slots_[slot];
    if (const ChunkNote& note = notes_[number];
        note.key == wanted.key && note.length == wanted.length &&
        (flags_[number].is_claimed || !blobs_[blob_of(number)].is_forgotten)) {
      visit(number, note);
    }
  }
}

Result<void> Ledger::append(const Id& blob, std::span<const ChunkNote> notes, bool may_go) {
  if (notes_.size() + notes.size() >= UINT32_MAX) {
    return fail(Errc::invalid, "a stage can keep track of at most {} chunks of files", UINT32_MAX);
  }
  const auto first = static_cast<uint32_t>(notes_.size());
  TRY(notes_.grow_to(first + notes.size()));
  blob_numbers_[blob] = blobs_.size();
  blobs_.push_back({.id = blob, .first_note = first, .may_go = may_go});
  for (size_t i = 0; i < notes.size(); ++i) {
    notes_[first + i] = notes[i];
  }
  flags_.resize(notes_.size());
  if (notes_.size() * 5 < slots_.size() * 4) {
    insert(first);
    return {};
  }
  const size_t count = std::max(kLeastSlots, 2 * notes_.size());
  slots_.clear();
  tags_.clear();
  TRY(tags_.grow_to(count));
  TRY(slots_.grow_to(count));
  if (count > kMostResidentSlots) {
    tags_.expect_random_access();
    slots_.expect_random_access();
  }
  insert(0);
  return {};
}

// Puts the notes from `first` on into the hash table.
void Ledger::insert(uint32_t first) {
  for (uint32_t number = first; number < notes_.size(); ++number) {
    if (notes_.size() - number > kSlotsAhead) {
      const size_t later = slot_of(notes_[number + kSlotsAhead].key);
      __builtin_prefetch(&tags_[later]);
      __builtin_prefetch(&slots_[later]);
    }
    count_access();
    const Id& key = notes_[number].key;
    size_t slot = slot_of(key);
    for (; tags_[slot] != 0; slot = next_slot(slot)) {
      if (tags_[slot] == tag_of(key) && notes_[slots_[slot]].key == key) {
        flags_[number].has_twin = flags_[slots_[slot]].has_twin = true;
      }
    }
    tags_[slot] = tag_of(key);
    slots_[slot] = number;
  }
}

Result<void> Ledger::load(const wire::ReceiptData& receipt, bool may_go) {
  const std::vector<ChunkNote> notes = TRY(parse_notes(receipt.notes));
  const std::scoped_lock lock(mutex_);
  const auto known = blob_numbers_.find(receipt.blob);
  if (known == blob_numbers_.end()) {
    return append(receipt.blob, notes, may_go);
  }
  Blob& blob = blobs_[known->second];
  blob.may_go = blob.may_go && may_go;
  blob.is_forgotten = false;
  if (notes.size() != end_of(known->second) - blob.first_note) {
    return fail(Errc::damaged, "the receipt of blob {} has changed", receipt.blob.hex());
  }
  for (uint32_t number = blob.first_note; const ChunkNote& note : notes) {
    notes_[number].stamp = flags_[number].is_claimed ? notes_[number].stamp : note.stamp;
    ++number;
    count_access();
  }
  return {};
}

Result<void> Ledger::add(const Id& blob, std::span<const ChunkNote> notes) {
  const std::scoped_lock lock(mutex_);
  TRY(append(blob, notes, false));
  blobs_.back().is_claimed = true;
  for (size_t number = blobs_.back().first_note; number < flags_.size(); ++number) {
    flags_[number].is_claimed = true;
  }
  return {};
}

void Ledger::claim(uint32_t note) {
  flags_[note].is_claimed = true;
  blobs_[blob_of(note)].is_claimed = true;
}

// The latest, should a file have been read twice with different bytes.
std::optional<uint32_t> Ledger::claimed(const ChunkNote& wanted) const {
  if (const auto alias = aliases_.find({wanted.key, wanted.stamp}); alias != aliases_.end()) {
    return alias->second;
  }
  std::optional<uint32_t> found;
  visit_like(wanted, [&](uint32_t number, const ChunkNote& note) {
    if (note.stamp == wanted.stamp && flags_[number].is_claimed) {
      found = std::max(number, found.value_or(0));
    }
  });
  return found;
}

// A stamp that has been seen with different bytes, as --checksum can find, tells nothing.
std::optional<uint32_t> Ledger::stamped(const ChunkNote& wanted) const {
  std::optional<uint32_t> found = claimed(wanted);
  if (found || !trusts_stamps_) {
    return found;
  }
  bool is_in_doubt = false;
  visit_like(wanted, [&](uint32_t number, const ChunkNote& note) {
    if (note.stamp == wanted.stamp) {
      is_in_doubt = is_in_doubt || (found && notes_[*found].hash != note.hash);
      found = std::min(number, found.value_or(number));
    }
  });
  return is_in_doubt ? std::nullopt : found;
}

bool Ledger::claim_by_stamp(const ChunkNote& wanted) {
  const std::scoped_lock lock(mutex_);
  const auto found = stamped(wanted);
  if (found) {
    claim(*found);
  }
  return found.has_value();
}

bool Ledger::claim_by_stamp(const FileChunks& file) {
  const std::scoped_lock lock(mutex_);
  std::vector<uint32_t> found;
  for (uint64_t number = 0; number < file.count(); ++number) {
    const auto note = stamped(file.at(number));
    if (!note) {
      return false;
    }
    found.push_back(*note);
  }
  std::ranges::for_each(found, std::bind_front(&Ledger::claim, this));
  return true;
}

bool Ledger::claim_by_hash(const ChunkNote& wanted) {
  const std::scoped_lock lock(mutex_);
  const auto before = claimed(wanted);
  if (before && notes_[*before].hash == wanted.hash) {
    return true;
  }
  std::optional<uint32_t> found;
  visit_like(wanted, [&](uint32_t number, const ChunkNote& note) {
    if (note.hash == wanted.hash && (!found || note.stamp == wanted.stamp)) {
      found = number;
    }
  });
  if (!found) {
    aliases_.erase({wanted.key, wanted.stamp});
    return false;
  }
  if (flags_[*found].is_claimed || before) {
    aliases_[{wanted.key, wanted.stamp}] = *found;
  }
  if (!flags_[*found].is_claimed &&
      std::exchange(notes_[*found].stamp, wanted.stamp) != wanted.stamp) {
    flags_[*found].is_restamped = true;
    restamped_blobs_.insert(blob_of(*found));
  }
  claim(*found);
  return true;
}

bool Ledger::may_have(const ChunkNote& wanted) const {
  const std::scoped_lock lock(mutex_);
  bool is_found = false;
  visit_like(wanted, [&](uint32_t, const ChunkNote&) { is_found = true; });
  return is_found;
}

bool Ledger::is_only_match(uint32_t number, const ChunkNote& wanted) const {
  if (number >= notes_.size()) {
    return false;
  }
  count_access();
  const ChunkNote& note = notes_[number];
  return note.key == wanted.key && note.length == wanted.length && note.stamp == wanted.stamp &&
         flags_[number].is_claimed && !flags_[number].has_twin;
}

std::optional<Ledger::Place> Ledger::find(const ChunkNote& wanted) const {
  const std::scoped_lock lock(mutex_);
  const auto found = is_only_match(next_found_, wanted) ? next_found_ : claimed(wanted);
  if (!found) {
    return std::nullopt;
  }
  next_found_ = *found + 1;
  return Place{blobs_[blob_of(*found)].id, notes_[*found].offset, notes_[*found].hash};
}

bool Ledger::has_claims() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(blobs_, &Blob::is_claimed);
}

std::vector<wire::ReceiptData> Ledger::take_restamped() {
  const std::scoped_lock lock(mutex_);
  std::vector<wire::ReceiptData> receipts;
  for (size_t bytes = 0; !restamped_blobs_.empty() && bytes < kRestampedBytesAtOnce &&
                         receipts.size() < meta_rpc::kMaxBlobsPerRequest;) {
    const size_t blob = restamped_blobs_.extract(restamped_blobs_.begin()).value();
    receipts.push_back({.blob = blobs_[blob].id});
    for (uint32_t number = blobs_[blob].first_note; number < end_of(blob); ++number) {
      if (flags_[number].is_restamped) {
        append_note(receipts.back().notes, notes_[number]);
      }
    }
    bytes += receipts.back().notes.size();
  }
  return receipts;
}

std::vector<Id> Ledger::forget_unclaimed_that_may_go() {
  const std::scoped_lock lock(mutex_);
  std::vector<Id> forgotten;
  for (Blob& blob : blobs_) {
    if (blob.may_go && !blob.is_claimed && !std::exchange(blob.is_forgotten, true)) {
      forgotten.push_back(blob.id);
    }
  }
  return forgotten;
}

}  // namespace stokefs
