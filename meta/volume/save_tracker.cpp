#include "meta/volume/save_tracker.h"

#include <algorithm>

namespace stokefs::scratch {
namespace {

// A save has gone quiet after half as long as it has taken, within these bounds. While a folder is
// empty or a file is open, the saver may be gathering its tensors.
constexpr Duration kLeastQuiet = 2s;
constexpr Duration kLeastUnfinishedQuiet = 10s;
constexpr Duration kLongestQuiet = 30s;
constexpr Duration kUrgentQuiet = 50ms;
constexpr Duration kUrgentUnfinishedQuiet = 1s;

// A trickle of samples or logs is no checkpoint. So only a save that writes fast may take long.
constexpr Duration kLeastAllowance = 30s;
constexpr Duration kAllowancePerMib = 100ms;
constexpr Duration kLongestAllowance = 10min;

// Saves that keep overlapping would leave no rest, so those that begin after this do not count.
constexpr Duration kLongestOverlap = 60s;

constexpr size_t kDeepestSave = 8;
constexpr size_t kMostTracked = 65536;

}  // namespace

size_t SaveTracker::save_of(const Activity& activity) const {
  if (activity.folder != 0) {
    const auto folder = folders_.find(activity.folder);
    return folder == folders_.end() ? kNone : folder->second;
  }
  const auto file = files_.find(activity.file);
  return file == files_.end() ? kNone : file->second.save;
}

bool SaveTracker::is_quiet(const Save& save, Deadline now, bool is_urgent) const {
  const bool is_unfinished = save.is_empty || save.open_files > 0;
  if (is_urgent) {
    return now - save.last >= (save.open_files > 0 ? kUrgentUnfinishedQuiet : kUrgentQuiet);
  }
  return now - save.last >= std::clamp((save.last - save.began) / 2,
                                       is_unfinished ? kLeastUnfinishedQuiet : kLeastQuiet,
                                       kLongestQuiet);
}

bool SaveTracker::is_under_way(size_t number, Deadline now, bool is_urgent) const {
  for (size_t each = number; each != kNone; each = saves_[each].outer) {
    if (saves_[each].is_followed) {
      return false;
    }
  }
  const Save& save = saves_[number];
  const Duration earned = kAllowancePerMib * static_cast<int64_t>(save.bytes / kMiB);
  return !is_quiet(save, now, is_urgent) &&
         now - save.began < std::min(kLeastAllowance + earned, kLongestAllowance) &&
         save.began - saves_.front().began < kLongestOverlap;
}

bool SaveTracker::is_at_rest(Deadline now, bool is_urgent) {
  if (last_under_way_ != kNone && is_under_way(last_under_way_, now, is_urgent)) {
    return false;
  }
  for (size_t number = saves_.size(); number-- > 0;) {
    if (is_under_way(number, now, is_urgent)) {
      last_under_way_ = number;
      return false;
    }
  }
  return true;
}

void SaveTracker::follow(size_t number) {
  Save& save = saves_[number];
  save.is_followed = !save.is_empty && save.open_files == 0;
}

bool SaveTracker::is_rest_before(const Activity& activity, const Thread& thread, Deadline now) {
  if (activity.new_folder != 0) {
    if (const auto before = last_made_.find({thread, activity.folder});
        before != last_made_.end()) {
      follow(before->second);
    }
    if (rewriting_ != kNone && rewriter_ == thread) {
      follow(rewriting_);
    }
  }
  return (activity.new_folder != 0 || activity.destroys) && is_at_rest(now, false);
}

size_t SaveTracker::begin(size_t outer, Deadline now) {
  const size_t depth = outer == kNone ? 0 : saves_[outer].depth + 1;
  saves_.push_back({.outer = outer, .depth = depth, .began = now, .last = now});
  return saves_.size() - 1;
}

void SaveTracker::note(const Activity& activity, const Thread& thread, Deadline now) {
  size_t number = save_of(activity);
  if (number == kNone && activity.new_folder == 0) {
    const bool is_rewriting = rewriting_ != kNone && !saves_[rewriting_].is_followed &&
                              !is_quiet(saves_[rewriting_], now, false);
    if (activity.destroys && !is_rewriting) {
      rewriting_ = begin(kNone, now);
      // Removals that follow no save make room for one. The moment after them has no checkpoint.
      saves_[rewriting_].is_empty = rewriting_ == 0;
    }
    if (activity.destroys || (is_rewriting && (activity.folder != 0 || activity.bytes >= kMiB))) {
      number = rewriting_;
    }
  }
  if (number != kNone && number == rewriting_ && activity.folder != 0) {
    rewriter_ = thread;
  }
  int64_t opened = 0;
  if (number != kNone && activity.file != 0 &&
      (files_.size() < kMostTracked || files_.contains(activity.file))) {
    File& file = files_.try_emplace(activity.file, File{.save = number}).first->second;
    const bool is_open = !activity.closes && (activity.writes || file.is_open);
    opened = int64_t{is_open} - int64_t{std::exchange(file.is_open, is_open)};
  }
  for (size_t each = number; each != kNone; each = saves_[each].outer) {
    Save& save = saves_[each];
    save.last = now;
    save.bytes += activity.bytes;
    save.open_files += opened;
    save.is_empty &= each == rewriting_ && activity.removes;
    save.is_followed = false;
  }
  if (activity.new_folder == 0 || folders_.size() >= kMostTracked) {
    return;
  }
  if (number == kNone || saves_[number].depth < kDeepestSave) {
    number = begin(number, now);
    saves_[number].is_empty = true;
    last_made_[{thread, activity.folder}] = number;
  }
  folders_[activity.new_folder] = number;
}

}  // namespace stokefs::scratch
