// The ioctl that gives a sample of a mount, in pages, and the asking end of it.
#pragma once

#include <sys/ioctl.h>

#include <map>

#include "core/event_loop.h"
#include "core/file.h"
#include "core/id.h"
#include "fs/observe/meter.h"
#include "fs/observe/sample_generated.h"

namespace stokefs::observe {

enum class Wish : uint8_t { counts, counts_and_note_files, counts_and_files };

struct SamplePage {
  Id watcher;
  uint32_t offset = 0;  // 0 takes a new sample.
  uint32_t wish = 0;
  uint32_t total_bytes = 0;
  std::array<char, 15972> bytes{};
};

constexpr unsigned kSampleIoctl = _IOWR('K', 3, SamplePage);

std::vector<uint64_t> flatten(const Histogram& histogram);

// What has been counted from one sample to a later one.
RequestCounts requests_between(const SampleData& before, const SampleData& after);
std::vector<StoreCountsData> stores_between(const SampleData& before, const SampleData& after);

// The point of the mount that has the path.
Result<Path> mount_point_of(const Path& path);

// A sample of each, or Errc::timed_out for one that does not answer in time, as when it is stopped.
// Each is asked by a process of its own, since such a question cannot be taken back.
std::map<Path, Result<SampleData>> sample_mounts(std::span<const Path> points, Duration patience);

// Keeps the mount busy for as long as it lasts.
class Watcher {
 public:
  // Of the mount that has the path.
  static Result<Watcher> open(const Path& path);

  [[nodiscard]] const Path& point() const { return point_; }
  [[nodiscard]] Result<SampleData> sample(Wish wish) const;

 private:
  Watcher(Path point, Fd root) : point_(std::move(point)), root_(std::move(root)) {}

  Path point_;
  Fd root_;
  Id id_ = Id::random();
};

}  // namespace stokefs::observe
