#include "fs/observe/sample.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/mount_table.h"
#include "core/child_process.h"
#include "core/text.h"
#include "transport/common/codec.h"

namespace stokefs::observe {
namespace {

Histogram difference(const std::vector<uint64_t>& before, const std::vector<uint64_t>& after) {
  Histogram found;
  if (before.size() == Histogram::kBuckets + 1 && after.size() == before.size()) {
    std::ranges::transform(std::span(after).first(Histogram::kBuckets), before,
                           found.counts.begin(), minus_or_zero);
    found.sum = minus_or_zero(after.back(), before.back());
  }
  return found;
}

std::optional<Path> mount_above(Path path) {
  while (!find_mount(path)) {
    if (!path.has_relative_path()) {
      return std::nullopt;
    }
    path = path.parent_path();
  }
  return path;
}

// A child that writes a sample to a file in memory, or else the error.
class Asker {
 public:
  explicit Asker(const Path& point) : answer_(memfd_create("sample", MFD_CLOEXEC)) {
    if (answer_) {
      child_ = ChildProcess::fork({}, [&] { return ask(point); });
    }
  }

  Result<SampleData> await(Deadline deadline) {
    if (!child_) {
      return fail(Errc::io, "cannot start a process to ask a mount");
    }
    const std::optional<int> status = child_->wait_for(deadline - Clock::now());
    if (!status) {
      return fail(Errc::timed_out, "the mount does not answer");
    }
    const std::string text = TRY(read_small_file(fmt::format("/proc/self/fd/{}", answer_.get())));
    return status == 0 ? decode<SampleData>(text) : Error(Errc::io, text);
  }

 private:
  [[nodiscard]] int ask(const Path& point) const {
    // If it gets stuck, it must not hold a caller's pipe open.
    dup2(answer_.get(), 0);
    close_range(1, ~0U, 0);
    const auto watcher = Watcher::open(point);
    const auto sample = watcher ? watcher->sample(Wish::counts) : watcher.error();
    const std::string text = sample ? encode(*sample) : sample.error().message;
    return write_at(0, bytes_of(text), 0) && sample ? 0 : 1;
  }

  Fd answer_;
  Result<ChildProcess> child_ = Error();
};

}  // namespace

std::vector<uint64_t> flatten(const Histogram& histogram) {
  std::vector<uint64_t> numbers(histogram.counts.begin(), histogram.counts.end());
  numbers.push_back(histogram.sum);
  return numbers;
}

RequestCounts requests_between(const SampleData& before, const SampleData& after) {
  RequestCounts counts{.busy_ns = after.busy_ns - before.busy_ns,
                       .first_reads = after.first_reads - before.first_reads,
                       .sequential_reads = after.sequential_reads - before.sequential_reads};
  for (size_t i = 0; i < std::min({counts.kinds.size(), before.kinds.size(), after.kinds.size()});
       ++i) {
    counts.kinds.at(i) = {difference(before.kinds[i].microseconds, after.kinds[i].microseconds),
                          difference(before.kinds[i].bytes, after.kinds[i].bytes),
                          after.kinds[i].busy_ns - before.kinds[i].busy_ns};
  }
  return counts;
}

std::vector<StoreCountsData> stores_between(const SampleData& before, const SampleData& after) {
  std::vector<StoreCountsData> stores = after.stores;
  for (StoreCountsData& store : stores) {
    const auto earlier = std::ranges::find(before.stores, store.address, &StoreCountsData::address);
    if (earlier != before.stores.end() && before.worker_restarts == after.worker_restarts) {
      store.bytes = minus_or_zero(store.bytes, earlier->bytes);
      store.busy_ns = minus_or_zero(store.busy_ns, earlier->busy_ns);
    }
  }
  return stores;
}

Result<Path> mount_point_of(const Path& path) {
  // First by its text alone, since a mount that does not answer cannot be looked into.
  auto point = mount_above(absolute_path(path));
  if (!point) {
    point = mount_above(resolve_mount_point(path));
  }
  if (!point) {
    return fail(Errc::not_found, "{} is not on a StokeFS mount", quote(path.native()));
  }
  return *point;
}

std::map<Path, Result<SampleData>> sample_mounts(std::span<const Path> points, Duration patience) {
  while (waitpid(-1, nullptr, WNOHANG) > 0) {  // Those that were given up.
  }
  std::map<Path, Asker> askers;
  for (const Path& point : points) {
    askers.try_emplace(point, point);
  }
  const Deadline deadline = Clock::now() + patience;
  std::map<Path, Result<SampleData>> samples;
  for (auto& [point, asker] : askers) {
    samples.emplace(point, asker.await(deadline));
  }
  return samples;
}

Result<Watcher> Watcher::open(const Path& path) {
  Path point = TRY(mount_point_of(path));
  Fd root = TRY(open_file(point, O_RDONLY | O_DIRECTORY));
  return Watcher(std::move(point), std::move(root));
}

Result<SampleData> Watcher::sample(Wish wish) const {
  std::string encoded;
  const auto page = std::make_unique<SamplePage>();
  do {
    *page = {.watcher = id_,
             .offset = static_cast<uint32_t>(encoded.size()),
             .wish = static_cast<uint32_t>(wish)};
    if (ioctl(root_.get(), kSampleIoctl, page.get()) != 0) {
      const int cause = errno;
      return os_error(cause, "cannot ask the mount at " + quote(point_.native()));
    }
    encoded.append(page->bytes.data(),
                   std::min(page->bytes.size(), minus_or_zero(page->total_bytes, encoded.size())));
  } while (encoded.size() < page->total_bytes);
  return decode<SampleData>(encoded);
}

}  // namespace stokefs::observe
