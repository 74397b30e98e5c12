#include "fs/dataset/read_plan.h"

#include <algorithm>
#include <cmath>

#include "core/memory.h"
#include "fs/dataset/inode.h"

namespace stokefs {
namespace {

// In files. Workers are as far apart as all their batches are long.
constexpr uint64_t kBehind = 8192;
constexpr uint64_t kAhead = 8192;
constexpr uint64_t kNearby = kBehind + (2 * kAhead);
constexpr uint64_t kMaxGap = 4;  // Between two reads of one reader.

constexpr size_t kStepFiles = 64;
constexpr uint64_t kStepBytes = 1 * kMiB;

constexpr uint64_t kLeastWindowBytes = 2 * kStepBytes;
constexpr double kFirstWindowBytes = 8 * kMiB;
constexpr std::chrono::duration<double> kPaceMemory = 1s;

constexpr uint64_t kMaxDoubt = 256;  // Misses.
constexpr uint64_t kTrustPerStep = 8;
constexpr uint64_t kRunThatRestoresTrust = 8;
constexpr uint64_t kPushesPerLoss = 16;
constexpr uint64_t kForgivenLosses = 8;

constexpr uint64_t kBytesPerPlan = 4 * kKiB;
constexpr uint64_t kBytesPerNearby = 64;

}  // namespace

ReadPlan::ReadPlan(Deadline now)
    : last_active_(now), last_progress_(now), recent_bytes_(kFirstWindowBytes) {}

void ReadPlan::append(const File& file) {
  entries_.push_back({file.inode, file.bytes});
  move_to(lead_);
}

bool ReadPlan::shorten() {
  if (entries_.size() == nearby_.size()) {
    return false;
  }
  entries_.pop_back();
  return true;
}

void ReadPlan::move_to(Place lead) {
  lead_ = lead;
  for (; first_ + kBehind < lead; ++first_, entries_.pop_front()) {
    nearby_.erase({entries_.front().inode, first_});
  }
  while (nearby_.size() < std::min<uint64_t>(entries_.size(), kNearby)) {
    nearby_.emplace(entries_[nearby_.size()].inode, first_ + nearby_.size());
  }
}

std::optional<ReadPlan::Place> ReadPlan::find(uint64_t inode) const {
  const auto after = nearby_.lower_bound({inode, lead_});
  std::optional<Place> found;
  if (after != nearby_.end() && after->first == inode) {
    found = after->second;
  }
  if (after != nearby_.begin() && std::prev(after)->first == inode) {
    const Place before = std::prev(after)->second;
    found = !found || lead_ - before < *found - lead_ ? before : found;
  }
  return found;
}

std::vector<std::pair<ReadPlan::Place, ReadPlan::File>> ReadPlan::next_step(Place& from,
                                                                            uint64_t window_bytes) {
  if (from < first_ || from > end()) {
    return {};
  }
  while (from < end() && entries_[from - first_].state == State::passed) {
    ++from;
  }
  move_to(from);
  std::vector<std::pair<Place, File>> step;
  uint64_t ahead_bytes = 0;
  uint64_t step_bytes = 0;
  auto entry = entries_.begin() + static_cast<ptrdiff_t>(from - first_);
  for (Place place = from; place < std::min(end(), from + kAhead); ++place, ++entry) {
    if (step.empty() ? ahead_bytes >= window_bytes || place + kStepFiles > from + kAhead
                     : step.size() == kStepFiles || step_bytes >= kStepBytes) {
      break;
    }
    if (entry->state != State::waiting) {
      ahead_bytes +=
          entry->state == State::passed ? 0 : round_up(entry->bytes, kernel_page_bytes());
    } else if (step.empty() ||
               Inode::from(entry->inode).slot == Inode::from(step[0].second.inode).slot) {
      entry->state = State::asked;
      step.emplace_back(place, File{entry->inode, entry->bytes});
      step_bytes += entry->bytes;
    }
  }
  return step;
}

void ReadPlan::mark(Place place, State state) {
  pushes_ += state == State::pushed ? 1 : 0;
  if (place >= first_ && place < end()) {
    entries_[place - first_].state = state;
  }
}

bool ReadPlan::on_miss(Place place, Deadline now) {
  const State was = std::exchange(entries_.at(place - first_).state, State::passed);
  lost_pushes_ += was == State::pushed ? 1 : 0;
  auto* run = std::ranges::find_if(runs_, [place](const Run& each) {
    return each.length > 0 && place != each.place && place + kMaxGap >= each.place &&
           place <= each.place + kMaxGap;
  });
  if (run == runs_.end()) {
    runs_.at(oldest_run_++ % runs_.size()) = {place, 1};
    doubt_ = std::min(doubt_ + 1, 2 * kMaxDoubt);
    return false;
  }
  *run = {place, run->length + 1};
  doubt_ = run->length >= kRunThatRestoresTrust ? 0 : doubt_;
  last_active_ = is_trusted() ? now : last_active_;
  return is_trusted();
}

void ReadPlan::on_progress(uint64_t bytes, Deadline now) {
  recent_bytes_ = recent_bytes(now) + static_cast<double>(bytes);
  last_progress_ = now;
  doubt_ = minus_or_zero(doubt_, kTrustPerStep);
  last_active_ = is_trusted() ? now : last_active_;
}

double ReadPlan::recent_bytes(Deadline now) const {
  return recent_bytes_ * std::exp((last_progress_ - now) / kPaceMemory);
}

uint64_t ReadPlan::window_bytes(Deadline now) const {
  return std::max(kLeastWindowBytes, static_cast<uint64_t>(recent_bytes(now)));
}

bool ReadPlan::is_trusted() const {
  return doubt_ < kMaxDoubt;
}

bool ReadPlan::wants_pushes() const {
  return lost_pushes_ <= kForgivenLosses + (pushes_ / kPushesPerLoss);
}

uint64_t ReadPlan::memory_bytes() const {
  return kBytesPerPlan + (entries_.size() * sizeof(Entry)) + (nearby_.size() * kBytesPerNearby);
}

}  // namespace stokefs
