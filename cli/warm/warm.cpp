#include "cli/warm/warm.h"

#include <fcntl.h>

#include <nlohmann/json.hpp>

#include "cli/warm/loader.h"
#include "client/mount_table.h"
#include "core/memory.h"
#include "core/polling.h"
#include "core/text.h"
#include "fs/observe/stats.h"

namespace stokefs {
namespace {

constexpr Duration kCacheFlushTime = 3s;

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

Result<MountRecord> mount_above(Path path) {
  for (; path.has_relative_path(); path = path.parent_path()) {
    if (auto mount = find_mount(path)) {
      return mount;
    }
  }
  return fail(Errc::invalid,
              "it is not on a StokeFS mount.\nName a path under one, as in MOUNTPOINT/NAME.");
}

// `otherwise` if the mount cannot be asked, as when only part of it has been bound into a
// container.
uint64_t counter(const MountRecord& mount, const char* key, uint64_t otherwise = 0) {
  const auto text = read_stats(mount.point);
  const auto stats = nlohmann::json::parse(text ? *text : "", nullptr, false);
  return stats.is_object() ? stats.value(key, otherwise) : otherwise;
}

// What the page cache has would never reach the mount's own cache.
void drop_from_memory(const Path& file) {
  if (const auto fd = open_file(file, O_RDONLY)) {
    posix_fadvise(fd->get(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

void warn_of_unkept(const MountRecord& mount, uint64_t before, Progress& progress) {
  poll_until([&] { return counter(mount, "cache_writing_bytes") == 0; }, kCacheFlushTime);
  if (const uint64_t bytes = minus_or_zero(counter(mount, "cache_unkept_bytes"), before);
      bytes > 0) {
    progress.warn(fmt::format(
        "{} did not go into the mount's cache: it is full, or else the mount's log says why",
        format_size(bytes)));
  }
}

// Pages count against whoever brings them in, which is now the reader and now the mount.
void warn_unless_it_fits(const MountRecord& mount, uint64_t bytes, Progress& progress) {
  const uint64_t cache_bytes = counter(mount, "cache_size_bytes");
  const uint64_t room_bytes =
      std::min(page_cache_room(), counter(mount, "page_cache_room_bytes", UINT64_MAX));
  if (bytes > std::max(room_bytes, cache_bytes)) {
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
        .with_remedy(
            "Write MOUNTPOINT/NAME, for a NAME that stokefs ls shows, or a path below it.");
  }
  const MountRecord mount = TRY(mount_above(top));
  const uint64_t cache_bytes = counter(mount, "cache_size_bytes");
  const uint64_t unkept_bytes = counter(mount, "cache_unkept_bytes");
  uint64_t files = 0;
  uint64_t bytes = 0;
  walk(top, {.file =
                 [&](const Path& file, uint64_t size) {
                   if (cache_bytes > 0) {
                     drop_from_memory(file);
                   }
                   bytes += size;
                   progress.counting(++files);
                 },
             .failure = [](const Error&) {}});
  warn_unless_it_fits(mount, bytes, progress);

  const auto loop = TRY(EventLoop::create());
  Loader loader(*loop, bytes, progress);
  walk(top, {.file = std::bind_front(&Loader::add, &loader),
             .failure = std::bind_front(&Loader::count_failure, &loader)});
  const Warmed warmed = TRY(loader.finish());
  warn_of_unkept(mount, unkept_bytes, progress);
  return warmed;
}

}  // namespace stokefs
