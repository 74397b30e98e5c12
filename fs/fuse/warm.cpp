#include "fs/fuse/warm.h"

#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "core/buffer.h"
#include "core/text.h"
#include "core/work_pool.h"
#include "fs/fuse/mount_table.h"
#include "fs/fuse/stats.h"
#include "fs/host/memory.h"

namespace stokefs {
namespace {

constexpr size_t kReaders = 8;
constexpr uint64_t kBatchBytes = 32 * kMiB;
constexpr size_t kBatchFiles = 4096;
constexpr uint64_t kNamedFailures = 10;

struct Visitor {
  std::function<void(const Path&, uint64_t size)> file;
  std::function<void(const Error&)> failure;
};

// A directory's files come before its subdirectories', which is the order of their data.
void walk(const Path& top, const Visitor& visitor) {
  std::error_code problem;
  if (const uint64_t size = std::filesystem::file_size(top, problem); !problem) {
    visitor.file(top, size);
    return;
  }
  for (std::vector<Path> pending{top}; !pending.empty();) {
    const Path directory = std::move(pending.back());
    pending.pop_back();
    const auto earlier = static_cast<ptrdiff_t>(pending.size());
    std::filesystem::directory_iterator entry(directory, problem);
    for (; !problem && entry != decltype(entry)(); entry.increment(problem)) {
      if (entry->is_symlink(problem)) {
        continue;
      }
      if (entry->is_directory(problem)) {
        pending.push_back(entry->path());
      } else if (const uint64_t size = entry->file_size(problem); !problem) {
        visitor.file(entry->path(), size);
      } else {
        visitor.failure(os_error(problem.value(), "cannot read " + quote(entry->path().native())));
      }
    }
    if (problem) {
      visitor.failure(os_error(problem.value(), "cannot list " + quote(directory.native())));
    }
    std::reverse(pending.begin() + earlier, pending.end());
  }
}

struct Piece {
  std::string path;
  uint64_t offset = 0;
  uint64_t length = 0;

  [[nodiscard]] Result<void> read(MutableBytes memory) const {
    const Fd fd = TRY(open_file(path, O_RDONLY));
    for (uint64_t done = 0; done < length; done += memory.size()) {
      if (const auto count = read_at(fd.get(), memory, offset + done); !count) {
        return count.error().within(quote(path));
      }
    }
    return {};
  }
};

// Reads batches of neighbouring files, or stretches of a large one, on several threads.
class Loader {
 public:
  Loader(EventLoop& loop, uint64_t total_bytes, Progress& progress)
      : loop_(loop), total_bytes_(total_bytes), progress_(progress), readers_(loop, kReaders) {}

  void add(const Path& path, uint64_t size) {
    ++warmed_.files;
    for (uint64_t offset = 0; offset < size; offset += kBatchBytes) {
      batch_.push_back({path, offset, std::min(size - offset, kBatchBytes)});
      batch_bytes_ += batch_.back().length;
      if (batch_bytes_ >= kBatchBytes || batch_.size() == kBatchFiles) {
        submit();
      }
    }
  }

  void count_failure(const Error& error) {
    if (std::exchange(last_failure_, error.message) != error.message &&
        ++warmed_.failures <= kNamedFailures) {
      progress_.warn(error.message);
    }
  }

  Warmed finish() {
    submit();
    loop_.run_until([this] { return readers_.unfinished() == 0; });
    return warmed_;
  }

 private:
  void submit() {
    loop_.run_until([this] { return readers_.unfinished() < 2 * kReaders; });
    readers_.submit<std::vector<Error>>(
        [batch = std::exchange(batch_, {})] {
          const Buffer memory(kMiB);
          std::vector<Error> failures;
          for (const Piece& piece : batch) {
            if (const auto read = piece.read(memory.bytes()); !read) {
              failures.push_back(read.error());
            }
          }
          return failures;
        },
        [this, bytes = std::exchange(batch_bytes_, 0)](const Result<std::vector<Error>>& failures) {
          for (const Error& failure : *failures) {
            count_failure(failure);
          }
          progress_.advanced(warmed_.bytes += bytes, total_bytes_);
        });
  }

  EventLoop& loop_;
  uint64_t total_bytes_;
  Progress& progress_;
  Warmed warmed_;
  std::string last_failure_;
  std::vector<Piece> batch_;
  uint64_t batch_bytes_ = 0;
  WorkPool readers_;
};

Result<MountRecord> mount_above(Path path) {
  for (; path.has_relative_path(); path = path.parent_path()) {
    if (auto mount = find_mount(path)) {
      return mount;
    }
  }
  return fail(Errc::invalid,
              "it is not on a StokeFS mount.\nName a path under one, as in MOUNTPOINT/NAME.");
}

void warn_unless_it_fits(const MountRecord& mount, uint64_t bytes, Progress& progress) {
  const auto text = read_stats(mount.point);
  const auto stats = nlohmann::json::parse(text ? *text : "", nullptr, false);
  const uint64_t cache_bytes = stats.is_object() ? stats.value("cache_size_bytes", uint64_t{0}) : 0;
  if (const uint64_t room_bytes = page_cache_room(); bytes > std::max(room_bytes, cache_bytes)) {
    progress.warn(fmt::format("only part of the {} will stay: there is {} of free memory, and {}",
                              format_size(bytes), format_size(room_bytes),
                              cache_bytes > 0 ? "a cache of " + format_size(cache_bytes)
                                              : "the mount has no --cache-dir"));
  }
}

}  // namespace

Result<Warmed> warm(const Path& path, Progress& progress) {
  std::error_code problem;
  const Path top = std::filesystem::canonical(path, problem);
  if (problem) {
    return os_error(problem.value(), "it cannot be opened")
        .with_remedy("Name a path under a mount, as in MOUNTPOINT/NAME.");
  }
  const MountRecord mount = TRY(mount_above(top));
  uint64_t files = 0;
  uint64_t bytes = 0;
  walk(top, {.file =
                 [&](const Path&, uint64_t size) {
                   bytes += size;
                   progress.counting(++files);
                 },
             .failure = [](const Error&) {}});
  warn_unless_it_fits(mount, bytes, progress);

  const auto loop = TRY(EventLoop::create());
  Loader loader(*loop, bytes, progress);
  walk(top, {.file = std::bind_front(&Loader::add, &loader),
             .failure = std::bind_front(&Loader::count_failure, &loader)});
  return loader.finish();
}

}  // namespace stokefs
