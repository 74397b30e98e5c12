#include "fs/cache/local_cache.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "fs/cache/cached_blob.h"

namespace stokefs {
namespace {

constexpr size_t kReadThreads = 8;
constexpr Duration kInUseTime = 10min;  // Outlasts a pause for validation or a checkpoint.
constexpr Duration kTouchInterval = 10s;
constexpr Duration kStallTime = 2s;
constexpr Duration kComplaintInterval = 10min;
constexpr Duration kPauseAfterFailure = 200ms;

BlobRange whole_blocks(BlobRange range) {
  const auto skipped = static_cast<uint32_t>(range.offset % kBlockBytes);
  range.offset -= skipped;
  range.length = static_cast<uint32_t>(round_up(skipped + range.length, kBlockBytes));
  return range;
}

}  // namespace

// Its image is the whole blocks of each range, joined.
struct LocalCache::Read {
  Id version;
  std::vector<BlobRange> ranges;
  Lane lane{};
  Deadline deadline;
  Callback<Buffer> done;  // Empty once it has been called or passed on.
  uint64_t image_bytes = 0;

  Buffer image;  // Empty while none of it is here.
  std::vector<BlobRange> gaps;
  std::vector<size_t> gap_starts;  // In the image.

  // Blocks. Fills the image from the cache, and lists what it still lacks.
  void look_up(const Path& folder) {
    size_t start = 0;
    for (const BlobRange& wanted : ranges) {
      const BlobRange range = whole_blocks(wanted);
      const size_t first = range.offset / kBlockBytes;
      std::vector<bool> good(range.length / kBlockBytes);
      const auto file = CachedBlob::open(folder, range.blob, CachedBlob::Use::read);
      if (file && file->written(first, good.size()) != good) {
        image = image.size() > 0 ? image : Buffer(image_bytes);
        good = file->read(first, image.bytes().subspan(start, range.length));
      }
      for (auto gap = std::ranges::find(good, false); gap != good.end();) {
        const auto end = std::find(gap, good.end(), true);
        const auto skipped = static_cast<uint32_t>((gap - good.begin()) * kBlockBytes);
        gaps.push_back({range.store, range.blob, range.offset + skipped,
                        static_cast<uint32_t>((end - gap) * kBlockBytes)});
        gap_starts.push_back(start + skipped);
        gap = std::find(end, good.end(), false);
      }
      start += range.length;
    }
  }

  void fill_gaps(const Buffer& fetched) {
    if (image.size() == 0) {
      image = fetched;
      return;
    }
    for (size_t i = 0, at = 0; i < gaps.size(); at += gaps[i++].length) {
      copy_bytes(fetched.bytes().subspan(at, gaps[i].length), image.bytes().subspan(gap_starts[i]));
    }
  }

  void answer() {
    const Buffer whole = std::exchange(image, {});
    Buffer bytes = whole.slice(ranges[0].offset % kBlockBytes, ranges[0].length);
    if (ranges.size() > 1) {
      bytes = Buffer(image_bytes);
      size_t from = 0;
      size_t to = 0;
      for (const BlobRange& range : ranges) {
        copy_bytes(whole.bytes().subspan(from + (range.offset % kBlockBytes), range.length),
                   bytes.bytes().subspan(to));
        from += whole_blocks(range).length;
        to += range.length;
      }
      bytes = bytes.slice(0, to);
    }
    std::exchange(done, nullptr)(bytes);
  }
};

LocalCache::LocalCache(EventLoop& loop, StoreClient& stores, const CacheOptions& options,
                       uint64_t budget_bytes)
    : stores_(stores),
      directory_(options.directory),
      budget_bytes_(budget_bytes),
      watchdog_(loop),
      room_(options),
      readers_(loop, kReadThreads),
      writer_(loop, 1) {}

void LocalCache::read(const Id& version, std::vector<BlobRange> ranges, Lane lane,
                      Deadline deadline, Callback<Buffer> done) {
  const auto read =
      std::make_shared<Read>(Read{version, std::move(ranges), lane, deadline, std::move(done)});
  for (const BlobRange& range : read->ranges) {
    read->image_bytes += whole_blocks(range).length;
  }
  const Deadline now = last_read_[version] = Clock::now();
  // The store is the one to refuse a range that no blob can have.
  if (stalled_ || std::ranges::any_of(read->ranges, [](const BlobRange& range) {
        return uint64_t{range.offset} + range.length > kMaxBlobBytes;
      })) {
    bypass(*read);
    return;
  }
  if (Deadline& next = next_touch_[version]; now >= next) {
    next = now + kTouchInterval;
    writer_.submit<void>(
        [this, version, spared = in_use()] {
          room_.touch(version);
          return room_.claim(spared);
        },
        [this](const Result<void>& claimed) {
          if (!claimed) {
            complain(claimed.error());
          }
        });
  }
  waiting_.push_back(read);
  admit();
  if (!watchdog_.running()) {
    watch();
  }
}

void LocalCache::admit() {
  while (!waiting_.empty() &&
         (held_bytes_ == 0 || held_bytes_ + waiting_.front()->image_bytes <= budget_bytes_)) {
    const SharedRead read = waiting_.front();
    waiting_.pop_front();
    held_bytes_ += read->image_bytes;
    looking_.insert(read);
    readers_.submit<void>(
        [this, read] {
          read->look_up(CacheDirectory::folder_of(directory_, read->version));
          return Result<void>();
        },
        [this, read](const Result<void>&) { on_looked_up(read); });
  }
}

void LocalCache::on_looked_up(const SharedRead& read) {
  looking_.erase(read);
  if (!read->done) {
    retire(*read);
    return;
  }
  hit_bytes_ += read->image_bytes;
  for (const BlobRange& gap : read->gaps) {
    hit_bytes_ -= gap.length;
  }
  if (read->gaps.empty()) {
    read->answer();
    retire(*read);
    return;
  }
  stores_.read(read->gaps, read->lane, read->deadline,
               [this, read](const Result<Buffer>& fetched) { on_fetched(read, fetched); });
}

void LocalCache::on_fetched(const SharedRead& read, const Result<Buffer>& fetched) {
  if (!fetched) {
    std::exchange(read->done, nullptr)(fetched.error());
    retire(*read);
    return;
  }
  read->fill_gaps(*fetched);
  read->answer();
  keep(read, *fetched);
}

void LocalCache::keep(const SharedRead& read, const Buffer& fetched) {
  writer_.submit<void>(
      [this, read, fetched, spared = in_use()]() -> Result<void> {
        Bytes rest = fetched.bytes();
        for (const BlobRange& gap : read->gaps) {
          if (Clock::now() < resume_writing_) {
            break;
          }
          if (auto added = room_.add(read->version, gap.blob, gap.offset / kBlockBytes,
                                     rest.first(gap.length), spared);
              !added) {
            resume_writing_ = Clock::now() + kPauseAfterFailure;
            return added;
          }
          rest = rest.subspan(gap.length);
        }
        return {};
      },
      [this, read](const Result<void>& kept) {
        if (!kept) {
          complain(kept.error());
        }
        retire(*read);
      });
}

void LocalCache::retire(const Read& read) {
  held_bytes_ -= read.image_bytes;
  ++steps_;
  stalled_ = false;
  admit();
}

void LocalCache::watch() {
  watchdog_.start(kStallTime, [this, before = steps_] {
    if (waiting_.empty() && looking_.empty()) {
      return;
    }
    if (steps_ != before) {
      watch();
      return;
    }
    stalled_ = true;
    for (const SharedRead& read : std::exchange(waiting_, {})) {
      bypass(*read);
    }
    for (const SharedRead& read : std::exchange(looking_, {})) {
      bypass(*read);
    }
  });
}

void LocalCache::bypass(Read& read) {
  stores_.read(read.ranges, read.lane, read.deadline, std::exchange(read.done, nullptr));
}

void LocalCache::complain(const Error& error) {
  if (Clock::now() >= next_complaint_) {
    next_complaint_ = Clock::now() + kComplaintInterval;
    log::warning("cannot add to the cache in {}: {}", quote(directory_.native()), error.message);
  }
}

std::set<Id> LocalCache::in_use() const {
  std::set<Id> versions;
  for (const auto& [version, time] : last_read_) {
    if (Clock::now() - time < kInUseTime) {
      versions.insert(version);
    }
  }
  return versions;
}

}  // namespace stokefs
