#include "client/read/bypass_policy.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr uint64_t kLeastLoadBytes = 16 * kMiB;
constexpr unsigned kMaxTrials = 8;
constexpr unsigned kMaxMisfits = 3;
constexpr size_t kRememberedFiles = 16384;
constexpr Duration kSharingTime = 1s;
constexpr Duration kRetrialPause = 600s;

// A direct read pays for its request if it has about 64 KiB.
constexpr uint64_t kSampledReads = 64;
constexpr uint64_t kSampledBytes = kSampledReads * 64 * kKiB;

constexpr uint64_t kLargeBlockBytes = 256 * kKiB;
constexpr uint64_t kSequentialBytes = 32 * kMiB;
constexpr uint64_t kSeekPenaltyBytes = 4 * kMiB;
constexpr uint64_t kSeekBytes = 256 * kKiB;  // The kernel's reads can overtake each other.

// An answered open costs about 25 microseconds. A direct MiB saves some thirty times that.
constexpr double kOpensInBurst = 512;
constexpr double kOpensPerSecond = 100;
constexpr double kOpensPerDirectMib = 8;

}  // namespace

ReadSampler::Verdict ReadSampler::add(uint64_t length) {
  bytes_ += length;
  if (++reads_ < kSampledReads && bytes_ < kSampledBytes) {
    return Verdict::none_yet;
  }
  reads_ = 0;
  return std::exchange(bytes_, 0) >= kSampledBytes ? Verdict::large : Verdict::small;
}

BypassPolicy::History& BypassPolicy::history_of(const File& file) {
  if (History* known = files_.use(file.position)) {
    return *known;
  }
  if (files_.size() >= kRememberedFiles) {
    kept_bytes_ -= files_.oldest().kept_bytes;
    files_.erase_oldest();
  }
  return files_.put(file.position, {});
}

// A file that is read again is kept while there is room. The others then bypass the cache, and so
// evict nothing: even shuffled epochs get as many hits as the memory allows.
FileAccess BypassPolicy::on_open(const File& file, pid_t reader, uint64_t room_bytes,
                                 Deadline now) {
  History& history = history_of(file);
  if (history.kept_bytes == 0 && history.read_bytes >= file.size / 2 &&
      kept_bytes_ + file.size <= room_bytes / 4 * 3) {
    history.kept_bytes = file.size;
    kept_bytes_ += file.size;
  }
  // Several ranks that read one file at once share a fetch only through the cache.
  const bool is_shared = reader != history.reader && now - history.active < kSharingTime &&
                         history.next_offset < file.size;
  if (history.kept_bytes > 0 || is_shared || now < std::max(cached_until_, history.cached_until)) {
    return FileAccess::cached;
  }
  if (!is_proven_) {
    trials_ = now - last_trial_ > kRetrialPause ? 0 : trials_;
    if (trials_ == kMaxTrials) {
      return FileAccess::cached;
    }
    ++trials_;
    last_trial_ = now;
  }
  history.reader = reader;
  history.active = now;
  history.next_offset = 0;
  return has_large_blocks_ ? FileAccess::direct_with_large_blocks : FileAccess::direct;
}

void BypassPolicy::on_read(const File& file, const Read& read, Deadline now) {
  History& history = history_of(file);
  history.read_bytes += read.length;
  note_order(history, read, now);
  if (read.access < FileAccess::direct) {
    return;
  }
  if (!read.is_direct) {
    note_misfit(history, now);  // Each mapping of a direct file empties its cache.
    return;
  }
  history.active = now;
  if (has_large_blocks_ && read.access != FileAccess::direct_with_large_blocks) {
    return;  // Its reader chose its buffer earlier.
  }
  const ReadSampler::Verdict verdict = sampler_.add(read.length);
  if (verdict == ReadSampler::Verdict::large) {
    is_proven_ = true;
    misfits_ = 0;
  } else if (verdict == ReadSampler::Verdict::small) {
    note_misfit(history, now);
  }
}

// Large blocks would make a reader of scattered records fetch far more than it wants.
void BypassPolicy::note_order(History& history, const Read& read, Deadline now) {
  const uint64_t expected = std::exchange(history.next_offset, read.offset + read.length);
  if (read.offset > 0 &&
      std::max(read.offset, expected) - std::min(read.offset, expected) > kSeekBytes) {
    sequential_bytes_ = minus_or_zero(sequential_bytes_, kSeekPenaltyBytes);
    has_large_blocks_ = has_large_blocks_ && sequential_bytes_ > 0;
    return;
  }
  sequential_bytes_ = std::min(sequential_bytes_ + read.length, kSequentialBytes);
  if (sequential_bytes_ == kSequentialBytes && !std::exchange(has_large_blocks_, true)) {
    // Small reads may now become large, once the kernel has forgotten the old size.
    cached_until_ = std::min(cached_until_, now + (2 * kBlockSizeTime));
    sampler_ = {};
  }
}

// One file, such as a table of labels beside the shards, does not decide for the others.
void BypassPolicy::note_misfit(History& history, Deadline now) {
  const bool is_new = std::exchange(history.cached_until, now + kRetrialPause) <= now;
  if (is_new && ++misfits_ == kMaxMisfits) {
    cached_until_ = now + kRetrialPause;
    is_proven_ = false;
    misfits_ = trials_ = 0;
  }
}

uint64_t BypassPolicy::block_bytes() const {
  return has_large_blocks_ ? kLargeBlockBytes : 0;
}

bool LoadPolicy::bypasses(uint64_t file_bytes, bool was_opened_before, Deadline now) const {
  return file_bytes >= kLeastLoadBytes && !was_opened_before && now >= cached_until_;
}

void LoadPolicy::on_direct_read(uint64_t length, Deadline now) {
  if (sampler_.add(length) == ReadSampler::Verdict::small) {
    cached_until_ = now + kRetrialPause;
  }
}

bool OpenAllowance::spend(Deadline now) {
  const std::chrono::duration<double> passed = now - std::exchange(last_open_, now);
  spent_ = std::max(0.0, spent_ - (passed.count() * kOpensPerSecond)) + 1;
  return spent_ <= kOpensInBurst;
}

void OpenAllowance::on_direct_read(uint64_t bytes) {
  spent_ = std::max(0.0, spent_ - (kOpensPerDirectMib * static_cast<double>(bytes) / kMiB));
}

}  // namespace stokefs
