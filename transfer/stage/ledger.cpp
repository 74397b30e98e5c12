#include "transfer/stage/ledger.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr size_t kRestampedBytesAtOnce = 4 * kMiB;

}  // namespace

void Ledger::settle() {
  const std::scoped_lock lock(mutex_);
  index_.catch_up();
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
  for (const uint32_t number : index_.find(wanted.key)) {
    if (const ChunkNote& note = notes_[number];
        note.length == wanted.length &&
        (flags_[number].is_claimed || !blobs_[blob_of(number)].is_forgotten)) {
      visit(number, note);
    }
  }
}

Result<void> Ledger::append(const Id& blob, std::span<const ChunkNote> notes, bool may_go) {
  if (notes_.size() + notes.size() >= UINT32_MAX) {
    return fail(Errc::invalid, "a stage can keep track of at most {} chunks of files", UINT32_MAX);
  }
  blob_numbers_[blob] = blobs_.size();
  blobs_.push_back(
      {.id = blob, .first_note = static_cast<uint32_t>(notes_.size()), .may_go = may_go});
  notes_.insert(notes_.end(), notes.begin(), notes.end());
  flags_.resize(notes_.size());
  index_.keep_up();
  return {};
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

std::optional<Ledger::Place> Ledger::find(const ChunkNote& wanted) const {
  const std::scoped_lock lock(mutex_);
  const auto found = claimed(wanted);
  if (!found) {
    return std::nullopt;
  }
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
