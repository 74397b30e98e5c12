#include "cli/bench/bench.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <nlohmann/json.hpp>
#include <thread>

#include "cli/bench/epoch.h"
#include "client/cluster.h"
#include "client/mount_table.h"
#include "core/program.h"
#include "core/signals.h"
#include "core/text.h"
#include "fs/fuse/session.h"
#include "fs/observe/stats.h"
#include "meta/protocol/dataset_name.h"
#include "transfer/stage/stage.h"

namespace stokefs {
namespace {

constexpr uint64_t kFilesPerFolder = 1000;
constexpr Duration kStopInterval = 20ms;
constexpr std::string_view kNamePrefix = "stokefs-bench-";

Error stopped() {
  return fail(Errc::interrupted, "it was interrupted");
}

double seconds_since(Deadline start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// A private directory, which goes with all that is in it.
class Workplace {
 public:
  explicit Workplace(const Path& parent)
      : name_(std::string(kNamePrefix) + Id::random().hex().substr(0, 12)),
        path_(resolve_mount_point(parent) / name_) {}
  Workplace(const Workplace&) = delete;
  Workplace& operator=(const Workplace&) = delete;

  ~Workplace() {
    std::error_code ignored;
    if (!find_mount(point()) || unmount(point(), true)) {
      std::filesystem::remove_all(path_, ignored);
    }
  }

  [[nodiscard]] Result<void> make() const {
    block_stop_signals();
    TRY(check_fuse());
    if (mkdir(path_.c_str(), 0700) != 0) {
      const int cause = errno;
      return os_error(cause, "cannot write to " + quote(path_.parent_path().native()))
          .with_remedy("Choose another --dir.");
    }
    return {};
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Path source() const { return path_ / "source"; }
  [[nodiscard]] Path point() const { return path_ / "mount"; }
  [[nodiscard]] Path log() const { return path_ / "mount.log"; }

 private:
  std::string name_;
  Path path_;
};

Result<void> check_room(const Path& directory, const Shape& shape) {
  struct statvfs disk{};
  const uint64_t each = round_up(shape.file_bytes, kPageBytes);
  if (statvfs(directory.c_str(), &disk) == 0 &&
      disk.f_bavail * disk.f_frsize / each < shape.files) {
    return fail(
        Errc::no_space,
        "{} has {} free, too little for {} of {}.\nAsk for fewer --files, or another --dir.",
        quote(directory.native()), format_size(disk.f_bavail * disk.f_frsize),
        count_of(shape.files, "file"), format_size(shape.file_bytes));
  }
  return {};
}

Result<void> make_files(const Path& source, const Shape& shape) {
  std::vector<uint8_t> noise(2 * kMiB);
  fill_random(noise);
  uint64_t piece = 0;
  for (uint64_t number = 0; number < shape.files; ++number) {
    const Path folder = source / fmt::format("{:06}", number / kFilesPerFolder);
    if (number % kFilesPerFolder == 0) {
      TRY(make_private_directory(folder));
    }
    const Fd fd = TRY(open_file(folder / fmt::format("{:09}", number), O_WRONLY | O_CREAT));
    for (uint64_t done = 0; done < shape.file_bytes; done += kMiB) {
      const size_t length = std::min(kMiB, shape.file_bytes - done);
      TRY(write_at(fd.get(), Bytes(noise).subspan(++piece % kMiB, length), done));
      if (take_stop_signal()) {
        return stopped();
      }
    }
  }
  syncfs(TRY(open_file(source, O_RDONLY)).get());
  return {};
}

Result<void> drop_tree_from_memory(const Path& tree) {
  for (const std::string& path : TRY(list_files(tree))) {
    posix_fadvise(TRY(open_file(path, O_RDONLY)).get(), 0, 0, POSIX_FADV_DONTNEED);
  }
  return {};
}

struct Cost {
  double seconds = 0;
  double mount_cpu_seconds = 0;
};

// Since `start`, and since the mount began, if there is one.
Cost cost_so_far(Deadline start, const Path& point) {
  const double seconds = seconds_since(start);
  const auto text = read_stats(point);
  const auto stats = nlohmann::json::parse(text ? *text : "", nullptr, false);
  return {seconds, stats.is_object() ? stats.value("worker_cpu_seconds", 0.0) : 0.0};
}

// Takes a stop signal, and ends the mount so that no reader goes on waiting for a silent store.
class StopWatcher {
 public:
  explicit StopWatcher(const Path& point)
      : thread_([this, point](const std::stop_token& ending) {
          for (; !ending.stop_requested(); std::this_thread::sleep_for(kStopInterval)) {
            if (take_stop_signal()) {
              received_ = true;
              std::ignore = unmount(point, true);
            }
          }
        }) {}

  [[nodiscard]] bool received() const { return received_; }

 private:
  std::atomic<bool> received_ = false;
  std::jthread thread_;
};

// The runs of one dataset. Every epoch must read the same bytes as the first.
class Trial {
 public:
  Trial(const ClusterFile& cluster, const Workplace& place, const BenchOptions& options,
        uint64_t max_files)
      : cluster_(cluster), place_(place), options_(options), max_files_(max_files) {}

  Result<Measured> run(const std::string& label, bool has_source) {
    for (size_t run = 0; run < options_.runs; ++run) {
      if (has_source) {
        TRY(drop_tree_from_memory(place_.source()));
        local_.push_back(TRY(epoch(place_.source())).seconds);
      }
      TRY(run_mounted(label));
    }
    return Measured{.files = first_.files,
                    .bytes = first_.bytes,
                    .cold_seconds = median(cold_),
                    .warm_seconds = median(warm_),
                    .mount_cpu_seconds = median(cpu_),
                    .local_seconds = has_source ? std::optional(median(local_)) : std::nullopt};
  }

 private:
  // A fresh mount is cold, since stores bypass their page cache.
  Result<void> run_mounted(const std::string& label) {
    const Path point = place_.point();
    TRY(run_program({TRY(own_program()), "mount", point, "--cluster", cluster_.path, "--dataset",
                     label, "--log", place_.log(), "--timeout",
                     fmt::format("{}", std::chrono::duration<double>(options_.timeout).count())}));
    const Cost cold = TRY(epoch(point / label));
    cold_.push_back(cold.seconds);
    cpu_.push_back(cold.mount_cpu_seconds);
    warm_.push_back(TRY(epoch(point / label)).seconds);
    return unmount(point, true);
  }

  // An epoch of some of the files is charged their share of the listing.
  Result<Cost> epoch(const Path& tree) {
    const double idle_cpu = cost_so_far({}, place_.point()).mount_cpu_seconds;
    const Deadline start = Clock::now();
    const StopWatcher stop(place_.point());
    const auto goes_on = [&] { return !stop.received(); };
    const auto files = list_files(tree, goes_on);
    const Cost listed = cost_so_far(start, place_.point());
    const Deadline reading = Clock::now();
    const auto outcome = files ? read_shuffled(*files, {.readers = options_.readers,
                                                        .max_files = max_files_,
                                                        .before_file = goes_on})
                               : files.error();
    const Cost read = cost_so_far(reading, place_.point());
    const Totals totals = TRY(stop.received() ? stopped() : outcome);
    if (totals.files == 0) {
      return fail(Errc::invalid, "it has no files");
    }
    first_ = first_.files == 0 ? totals : first_;
    if (totals.sum != first_.sum || totals.bytes != first_.bytes) {
      return fail(Errc::damaged, "two epochs read different bytes");
    }
    const double share = static_cast<double>(totals.files) / static_cast<double>(files->size());
    return Cost{(share * listed.seconds) + read.seconds,
                (share * (listed.mount_cpu_seconds - idle_cpu)) + read.mount_cpu_seconds -
                    listed.mount_cpu_seconds};
  }

  const ClusterFile& cluster_;
  const Workplace& place_;
  const BenchOptions& options_;
  uint64_t max_files_;
  Totals first_;
  std::vector<double> cold_, warm_, cpu_, local_;
};

Result<void> check_cluster(const ClusterFile& file, Progress& progress) {
  const auto cluster = TRY(Cluster::connect(file));
  if (std::ranges::none_of(cluster->catalog().stores, &wire::StoreInfoData::up)) {
    return fail(Errc::unavailable, "no store is up.\nSee: stokefs status");
  }
  for (const wire::VersionInfoData& version : cluster->catalog().versions) {
    if (version.name.starts_with(kNamePrefix) &&
        std::ranges::count(cluster->catalog().in_use, version.id) == 0) {
      progress.warn(fmt::format(
          "a bench that was killed may have left {0}; if so, remove it, and its folder {1}",
          version.name, quote(Path(version.source).parent_path().native())));
    }
  }
  return {};
}

Result<void> remove_dataset(const ClusterFile& file, const std::string& name, Duration timeout) {
  const auto cluster = TRY(Cluster::connect(file));
  const Id version = TRY(TRY(VersionName::parse(name)).find(cluster->catalog().versions)).id;
  TRY(cluster->meta().ask(meta_rpc::kRemove, {.versions = {version}, .force = true}, timeout));
  return {};
}

}  // namespace

Result<Measured> bench_shape(const ClusterFile& cluster, const Shape& shape,
                             const BenchOptions& options, Progress& progress) {
  TRY(check_cluster(cluster, progress));  // Before the files are made, which takes a while.
  const Workplace place(options.directory);
  TRY(place.make());
  TRY(check_room(options.directory, shape));
  TRY(make_files(place.source(), shape));
  const Deadline start = Clock::now();
  const Staged staged = TRY(stage(cluster,
                                  {.sources = {place.source()},
                                   .name = place.name(),
                                   .timeout = options.timeout,
                                   .may_resume = false},
                                  progress));
  const double stage_seconds = seconds_since(start);
  auto measured = Trial(cluster, place, options, UINT64_MAX)
                      .run(fmt::format("{}@{}", place.name(), staged.version), true);
  if (const auto removed = remove_dataset(cluster, place.name(), options.timeout); !removed) {
    progress.warn(fmt::format("its dataset stays behind; remove it with: stokefs rm --force {}",
                              place.name()));
  }
  if (measured) {
    measured->stage_seconds = stage_seconds;
  }
  return measured;
}

Result<Measured> bench_dataset(const ClusterFile& cluster, const std::string& dataset,
                               uint64_t max_files, const BenchOptions& options) {
  const VersionName name = TRY(VersionName::parse(dataset));
  const std::string label =
      label_of(TRY(name.find(TRY(Cluster::connect(cluster))->catalog().versions)));
  const Workplace place(options.directory);
  TRY(place.make());
  return Trial(cluster, place, options, max_files).run(label, false);
}

}  // namespace stokefs
