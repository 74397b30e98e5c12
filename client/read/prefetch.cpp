#include "client/read/prefetch.h"

#include <algorithm>

namespace stokefs {
namespace {

// The n-th miss earns n steps of credit: ten files earn no group, and from a few hundred on every
// miss earns one. A pause starts the count again.
constexpr uint64_t kLeastStepBytes = 4 * kKiB;
constexpr uint64_t kStepsPerFile = 4;
constexpr uint64_t kMissesBeforeGroups = 16;  // For a reader that does not go in order.
constexpr uint64_t kMaxCreditBytes = 4 * kGroupBytes;
constexpr Duration kPause = 10s;

constexpr uint32_t kMaxStepInOrder = 4;
constexpr uint32_t kMissesInOrder = 3;

// A rank may take every second file, or a short stretch. So in a cohort, a reader is given no more
// than a quarter of what it has read with hardly a file left out.
constexpr uint64_t kDenseBytesForGroup = 4 * kGroupBytes;
constexpr uint64_t kDenseBytesForFollowing = 16 * kGroupBytes;

// What a file costs beyond its bytes, read alone and as part of a group.
constexpr uint64_t kMissCostBytes = 32 * kKiB;
constexpr uint64_t kPushCostBytes = 8 * kKiB;
constexpr uint64_t kGuessingBytesPerS = 256 * kMiB;  // What one mount takes, with tiny files.

constexpr size_t kRememberedGroups = 65536;
constexpr Duration kHistoryTime = 300s;
constexpr uint32_t kMaxBackoffShift = 10;

constexpr double kLeastRecentShare = 0.9;
constexpr double kReadsAveraged = 256;

// The kernel makes one page fault into a run of up to two read-aheads. Within a file, scattered
// faults meet by chance, and chunks and columns are read a MiB or two at a time. A stream is a
// longer run than those.
constexpr uint64_t kKernelReadAheadBytes = 128 * kKiB;
constexpr uint64_t kStreamBytesFromStart = 2 * kKernelReadAheadBytes;
constexpr uint64_t kStreamBytes = 3 * kMiB;
constexpr uint64_t kMaxReadsBetween = 64;        // A run that goes on only later was met by chance.
constexpr uint64_t kDisorderBytes = 256 * kKiB;  // The kernel's reads can overtake each other.
constexpr size_t kRememberedStreams = 4096;
constexpr uint64_t kMaxAheadBytes = 8 * kMiB;

bool is_small(const wire::Entry& entry) {
  return entry.size() <= kSmallFileBytes;
}

// The position of the group's first or last file. A group can have thousands, so it leaps over
// stretches that are too short to hold a large file.
uint32_t edge_of_group(const Segment& segment, uint32_t edge, int64_t direction) {
  const auto is_inside = [&](int64_t at) { return at >= segment.first() && at < segment.end(); };
  const auto belongs = [group = segment.at(edge).data() / kGroupBytes](const wire::Entry& other) {
    return is_small(other) && other.data() / kGroupBytes == group;
  };
  for (const int64_t stride : {256 * direction, 16 * direction}) {
    for (int64_t at = edge + stride; is_inside(at) && segment.has_data(static_cast<uint32_t>(at));
         at += stride) {
      const wire::Entry other = segment.at(static_cast<uint32_t>(at));
      const uint64_t from = segment.at(edge).data();
      if (!belongs(other) ||
          std::max(from, other.data()) - std::min(from, other.data()) > kSmallFileBytes) {
        break;
      }
      edge = static_cast<uint32_t>(at);
    }
  }
  for (int64_t at = edge + direction; is_inside(at); at += direction) {
    if (const auto position = static_cast<uint32_t>(at); segment.has_data(position)) {
      if (!belongs(segment.at(position))) {
        break;
      }
      edge = position;
    }
  }
  return edge;
}

}  // namespace

Unit unit_of(const Node& file, uint64_t offset) {
  const Segment& segment = file.home->segment;
  const wire::Entry& entry = file.entry();
  Unit unit{.home = file.home, .first = file.position, .last = file.position};
  if (!is_small(entry)) {
    unit.begin = entry.data() + round_down(offset, kWindowBytes);
    unit.end = std::min(unit.begin + kWindowBytes, entry.data() + entry.size());
    return unit;
  }
  unit.first = edge_of_group(segment, file.position, -1);
  unit.last = edge_of_group(segment, file.position, 1);
  unit.begin = segment.at(unit.first).data();
  unit.end = segment.at(unit.last).data() + segment.at(unit.last).size();
  unit.is_group = true;
  return unit;
}

std::optional<Unit> next_group(const Unit& group) {
  const Segment& segment = group.home->segment;
  for (uint32_t position = group.last + 1; position < segment.end(); ++position) {
    if (segment.has_data(position)) {
      return is_small(segment.at(position)) ? std::optional(unit_of({group.home, position}, 0))
                                            : std::nullopt;
    }
  }
  return std::nullopt;
}

bool Cohort::can_afford_guesses(const Unit& group) const {
  const uint64_t file_bytes = group.size() / (group.last - group.first + 1);
  return mounts <= 1 || (mounts * (file_bytes + kPushCostBytes) <= file_bytes + kMissCostBytes &&
                         mounts * kGuessingBytesPerS <= spare_bytes_per_s);
}

GroupPolicy::Verdict GroupPolicy::on_miss(const Node& file, const Unit& group,
                                          bool version_fits_memory, Deadline now) {
  if (now - std::exchange(last_miss_, now) > kPause) {
    misses_ = 0;
    credit_bytes_ = 0;
  }
  const uint64_t step_bytes = std::max(kLeastStepBytes, file.entry().size() / kStepsPerFile);
  credit_bytes_ = std::min(credit_bytes_ + (++misses_ * step_bytes), kMaxCreditBytes);
  const Run* run = follow_run(file);
  const bool in_order = run != nullptr;
  const bool is_spent = version_fits_memory && count_miss(file, group, now);
  if (!may_fetch_again(group, now) || credit_bytes_ < group.size() || (is_spent && !in_order) ||
      !(in_order || (version_fits_memory && misses_ > kMissesBeforeGroups))) {
    return Verdict::file_only;
  }
  if (!cohort_.can_afford_guesses(group)) {
    const uint64_t dense_bytes = in_order ? run->dense_bytes : 0;
    if (dense_bytes >= kDenseBytesForFollowing) {
      return Verdict::group_and_following;
    }
    return dense_bytes >= kDenseBytesForGroup ? Verdict::group : Verdict::file_only;
  }
  if (in_order) {
    return Verdict::group_and_following;  // Costs no credit, since that reader will use it all.
  }
  credit_bytes_ -= group.size();
  return Verdict::group;
}

bool GroupPolicy::History::is_spent(const Unit& group) const {
  return fetches == 0 && missed_bytes > group.size() / 4;
}

// Gives whether the group was spent before this miss.
bool GroupPolicy::count_miss(const Node& file, const Unit& group, Deadline now) {
  History* history = history_.use(group.first);
  if (history == nullptr) {
    history = &remember(group, {.fetched = now});
  }
  const bool was_spent = history->is_spent(group);
  history->missed_bytes += file.entry().size();
  return was_spent;
}

GroupPolicy::History& GroupPolicy::remember(const Unit& group, const History& history) {
  if (history_.size() >= kRememberedGroups) {
    history_.erase_oldest();
  }
  return history_.put(group.first, history);
}

bool GroupPolicy::buy_unseen(const Unit& group) {
  const History* history = history_.use(group.first);
  if (credit_bytes_ < group.size() + kGroupBytes || !cohort_.can_afford_guesses(group) ||
      (history != nullptr && (history->fetches > 0 || history->is_spent(group)))) {
    return false;
  }
  credit_bytes_ -= group.size();
  return true;
}

// Null unless the file's reader goes in order.
const GroupPolicy::Run* GroupPolicy::follow_run(const Node& file) {
  const uint32_t position = file.position;
  for (Run& run : runs_) {
    if (run.length > 0 && position > run.position && position - run.position <= kMaxStepInOrder) {
      const uint64_t bytes = file.entry().size();
      const uint64_t skipped_bytes = (position - run.position - 1) * bytes;
      run = {.position = position,
             .length = std::min(run.length + 1, kMissesInOrder),
             .dense_bytes = minus_or_zero(run.dense_bytes + bytes, 4 * skipped_bytes)};
      return run.length == kMissesInOrder ? &run : nullptr;
    }
  }
  runs_.at(oldest_run_++ % runs_.size()) = {.position = position, .length = 1};
  return nullptr;
}

// A group that misses again was evicted before it was read. Each time, it has to miss four times as
// often before it is fetched whole, so that a full page cache does not multiply the traffic.
bool GroupPolicy::may_fetch_again(const Unit& group, Deadline now) {
  History* history = history_.use(group.first);
  if (history == nullptr) {
    return true;
  }
  if (now - history->fetched > kHistoryTime) {
    history_.erase(group.first);
    return true;
  }
  return ++history->misses >= 1U << std::min(2 * history->fetches, kMaxBackoffShift);
}

void GroupPolicy::on_fetch(const Unit& group, Deadline now) {
  const History* before = history_.use(group.first);
  remember(group, {.fetches = before != nullptr ? before->fetches + 1 : 1, .fetched = now});
  for (Run& run : runs_) {
    if (run.length == kMissesInOrder && run.position + kMaxStepInOrder >= group.first &&
        run.position < group.last) {
      run.position = group.last;
      run.dense_bytes += group.size();
    }
  }
}

void GroupPolicy::forget_old(Deadline now) {
  while (!history_.empty() && now - history_.oldest().fetched > kHistoryTime) {
    history_.erase_oldest();
  }
}

bool PackPolicy::applies_to(const Node& file) const {
  return is_small(file.entry()) && budget_bytes_ >= 2 * kGroupBytes;
}

uint64_t& PackPolicy::on_read(const Id& version, const Node& file, uint64_t length) {
  const Key key{version, file.home->number, file.entry().data() / kGroupBytes};
  credit_bytes_ = std::min(credit_bytes_ + kMissCostBytes + length, budget_bytes_);
  uint64_t* missed_bytes = recent_.use(key);
  recent_share_ += ((missed_bytes != nullptr ? 1 : 0) - recent_share_) / kReadsAveraged;
  if (missed_bytes != nullptr) {
    return *missed_bytes;
  }
  if (recent_.size() >= budget_bytes_ / kGroupBytes) {
    recent_.erase_oldest();
  }
  return recent_.put(key, 0);
}

// A sample that is larger than the cost of a read is read efficiently by itself.
bool PackPolicy::wants_pack(const Node& file) const {
  return file.entry().size() <= kMissCostBytes && recent_share_ >= kLeastRecentShare &&
         credit_bytes_ >= kGroupBytes;
}

// The run that a read at this offset continues, or a new one. Only a stream may be out of order,
// and only while it has read more than it has skipped.
StreamDetector::Run StreamDetector::take_run(uint64_t file, uint64_t offset) {
  const Run* found = runs_.use({file, offset});
  if (found == nullptr) {
    found = runs_.find_between(
        {file, minus_or_zero(offset, kDisorderBytes)}, {file, offset + kDisorderBytes},
        [](const Run& run) { return run.is_stream && run.next - run.begin <= 2 * run.bytes; });
  }
  if (found == nullptr) {
    return {.begin = offset, .next = offset, .last_read = reads_};
  }
  const Run run = *found;
  runs_.erase({file, run.next});
  return run;
}

uint64_t StreamDetector::on_read(uint64_t file, uint64_t offset, uint64_t length,
                                 uint64_t breadth) {
  Run run = take_run(file, offset);
  run.bytes += length;
  run.next = std::max(run.next, offset + length);
  const bool is_from_start = run.begin == 0;
  const bool is_prompt = reads_ - run.last_read <= kMaxReadsBetween;
  run.is_stream = run.bytes > kStreamBytes || run.is_stream ||
                  (is_from_start && (length > kKernelReadAheadBytes ||
                                     (is_prompt && run.bytes > kStreamBytesFromStart)));
  run.last_read = ++reads_;
  // Two readers in step would else overwrite each other's runs for ever.
  if (const Run* other = runs_.use({file, run.next});
      other == nullptr || other->bytes < run.bytes) {
    runs_.put({file, run.next}, run);
  }
  if (runs_.size() > kRememberedStreams) {
    runs_.erase_oldest();
  }
  if (!run.is_stream) {
    return 0;
  }
  return is_from_start ? std::min(2 * run.bytes, kMaxAheadBytes) * breadth
                       : std::min(run.bytes / 2, kMaxAheadBytes * breadth);
}

}  // namespace stokefs
