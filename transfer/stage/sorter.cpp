#include "transfer/stage/sorter.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/temporary_file.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kLengthBytes = sizeof(uint32_t);
constexpr size_t kTransferBytes = 256 * kKiB;
constexpr size_t kMostMergeBytes = 32 * kMiB;  // Of all runs together.

Error cannot_spill(const Error& cause) {
  return cause.within("cannot keep the list of files in " + quote(temporary_directory()))
      .with_remedy("Set TMPDIR to a directory with room for 150 bytes a file.");
}

void append_record(std::string& to, std::string_view record) {
  to.append(text_of(memory_of(static_cast<uint32_t>(record.size())))).append(record);
}

}  // namespace

std::string_view Sorter::record_at(uint32_t start) const {
  return {&records_[start + kLengthBytes], load<uint32_t>(bytes_of(records_).subspan(start))};
}

Result<void> Sorter::add(std::string_view record) {
  if (records_.size() + kLengthBytes + record.size() > memory_bytes_) {
    TRY(spill());
  }
  if (records_.size() > kMiB) {
    records_.reserve(memory_bytes_);  // Growing by steps would need half as much again.
  }
  starts_.push_back(static_cast<uint32_t>(records_.size()));
  append_record(records_, record);
  is_sorted_ = false;
  return {};
}

void Sorter::sort() {
  if (!std::exchange(is_sorted_, true)) {
    const auto is_before = [this](uint32_t left, uint32_t right) {
      return less_(record_at(left), record_at(right));
    };
    if (!std::ranges::is_sorted(starts_, is_before)) {
      std::ranges::sort(starts_, is_before);
    }
  }
}

Result<void> Sorter::spill() {
  if (!file_) {
    auto made = make_temporary_file();
    if (!made) {
      return cannot_spill(made.error());
    }
    file_ = std::move(*made);
  }
  sort();
  uint64_t end = run_ends_.back();
  std::string piece;
  for (const uint32_t& start : starts_) {
    append_record(piece, record_at(start));
    if (piece.size() >= kTransferBytes || &start == &starts_.back()) {
      if (const auto wrote = write_at(file_.get(), bytes_of(piece), end); !wrote) {
        return cannot_spill(wrote.error());
      }
      end += std::exchange(piece, {}).size();
    }
  }
  run_ends_.push_back(end);
  records_.clear();
  starts_.clear();
  return {};
}

Result<Sorter::Cursor> Sorter::read() {
  sort();
  Cursor cursor(*this);
  cursor.runs_.resize(run_ends_.size());
  for (size_t i = 1; i < run_ends_.size(); ++i) {
    cursor.runs_[i] = {.unread_from = run_ends_[i - 1], .end = run_ends_[i]};
  }
  for (Cursor::Run& run : std::span(cursor.runs_).subspan(1)) {
    TRY(cursor.advance(run));
    if (!run.front.empty()) {
      cursor.heap_.push_back(&run);
    }
  }
  std::ranges::sort(cursor.heap_, less_, &Cursor::Run::front);  // Which makes it a heap.
  cursor.heap_.push_back(cursor.runs_.data());
  return cursor;
}

Result<void> Sorter::Cursor::refill(Run& run, size_t count) {
  if (run.read.size() - run.taken >= count) {
    return {};
  }
  run.read.erase(0, std::exchange(run.taken, 0));
  const size_t usual = std::min(kTransferBytes, kMostMergeBytes / runs_.size());
  std::vector<uint8_t> piece(std::min(std::max(usual, count), run.end - run.unread_from));
  const auto got = read_at(sorter_->file_.get(), piece, run.unread_from);
  if (!got || *got != piece.size() || run.read.size() + piece.size() < count) {
    return cannot_spill(got ? fail(Errc::io, "the file was cut short") : got.error());
  }
  run.read += text_of(piece);
  run.unread_from += piece.size();
  return {};
}

Result<void> Sorter::Cursor::advance(Run& run) {
  run.front = {};
  if (&run == runs_.data()) {
    if (run.taken < sorter_->starts_.size()) {
      run.front = sorter_->record_at(sorter_->starts_[run.taken++]);
    }
  } else if (run.taken < run.read.size() || run.unread_from < run.end) {
    TRY(refill(run, kLengthBytes));
    const auto length = load<uint32_t>(bytes_of(run.read).subspan(run.taken));
    TRY(refill(run, kLengthBytes + length));
    run.front = std::string_view(run.read).substr(run.taken + kLengthBytes, length);
    run.taken += kLengthBytes + length;
  }
  return {};
}

Result<std::string_view> Sorter::Cursor::next() {
  const auto is_later = [this](const Run* left, const Run* right) {
    return sorter_->less_(right->front, left->front);
  };
  if (!heap_.empty()) {
    TRY(advance(*heap_.back()));
    if (heap_.back()->front.empty()) {
      heap_.pop_back();
    } else if (!is_later(heap_.back(), heap_.front())) {
      return heap_.back()->front;  // Neighbours mostly come from the same run.
    } else {
      std::ranges::push_heap(heap_, is_later);
    }
  }
  if (heap_.empty()) {
    return std::string_view();
  }
  std::ranges::pop_heap(heap_, is_later);
  return heap_.back()->front;
}

}  // namespace stokefs
