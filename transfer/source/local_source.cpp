#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <set>

#include "core/file_system_types.h"
#include "core/hash.h"
#include "core/text.h"
#include "meta/protocol/segment.h"
#include "store/protocol/blob.h"
#include "transfer/source/file_xattrs.h"
#include "transfer/source/holes.h"
#include "transfer/source/link_rights.h"
#include "transfer/source/path.h"
#include "transfer/source/source.h"

namespace stokefs {
namespace {

// A parallel file system is slow on each name and fast on many, so the names of one folder are
// shared out. The first slices are small, for small folders.
constexpr size_t kFirstSliceNames = 4;
constexpr size_t kMaxSliceNames = 64;
constexpr size_t kSlicesOfOneSize = 32;

// While the queue is full, a thread enters the folders that it finds, and holds each one open.
constexpr ptrdiff_t kMostNestedFolders = 8;

// How coarse a file's times can be: a scheduler tick, or where they have no fraction, FAT's.
constexpr Duration kFineTick = 20ms;
constexpr Duration kCoarseTick = 2s;

uint32_t file_system_of(const Path& path) {
  struct statfs about{};
  return static_cast<uint32_t>(statfs(path.c_str(), &about) == 0 ? about.f_type : 0);
}

// These number their inodes anew at each mount.
bool has_lasting_inodes(uint32_t type) {
  return type != kFuseType && type != kCifsType && type != kSmb2Type;
}

class LocalSource final : public Source {
 public:
  LocalSource(const Path& given, std::string identity, const struct stat& status, bool follow_links)
      : top_(status),
        root_(S_ISDIR(status.st_mode) ? given : given.parent_path()),
        lone_name_(S_ISDIR(status.st_mode) ? "" : given.filename()),
        identity_(std::move(identity)),
        salt_(hash_of(bytes_of(identity_))),
        trusts_inodes_(has_lasting_inodes(file_system_of(given))),
        follow_links_(follow_links) {
    note_file_system(given);
  }

  [[nodiscard]] std::string identity() const override { return identity_; }
  [[nodiscard]] std::string locator() const override { return absolute_path(place_of(lone_name_)); }
  [[nodiscard]] uint64_t fingerprint() const override { return trusts_inodes_ ? top_.st_ino : 0; }
  [[nodiscard]] std::string shown(std::string_view path) const override {
    return quote(place_of(path));
  }

  [[nodiscard]] bool may_have(std::string_view path) override {
    std::error_code unknown;
    return !lone_name_.empty() || exists(symlink_status(root_ / path, unknown));
  }

  Result<void> list(const Selection& selection, TaskGroup& tasks, const Sink& sink) override {
    if (!lone_name_.empty()) {
      note_time(top_);
      return sink.add_lone_file(TRY(found_of(lone_name_, top_)));
    }
    return enter({selection, tasks, sink}, "", top_, nullptr);
  }

  [[nodiscard]] Deadline stamps_hold_from() const override {
    const std::scoped_lock lock(mutex_);
    return stamps_hold_from_;
  }

  [[nodiscard]] bool stamps_show_all_writes() const override { return !has_memory_files_; }

  Result<void> read(std::span<const Read> reads) override {
    std::string_view open_folder;
    Fd folder;
    for (const Read& each : reads) {
      if (const auto wanted = folder_of(each.file->path); !folder || wanted != open_folder) {
        auto opened = open_file(place_of(wanted), O_PATH | O_DIRECTORY);
        if (!opened && opened.error().code == Errc::not_found) {
          return changed_error(shown(each.file->path));
        }
        folder = TRY(std::move(opened));
        open_folder = wanted;
      }
      TRY(read_in(folder.get(), each));
    }
    return {};
  }

 private:
  struct Walk {
    const Selection& selection;
    TaskGroup& tasks;
    const Sink& sink;
  };

  struct Folder {
    std::string path;
    std::pair<dev_t, ino_t> identity;
    std::shared_ptr<const Folder> above;
  };
  using SharedFolder = std::shared_ptr<const Folder>;

  [[nodiscard]] std::string place_of(std::string_view path) const {
    const Path place = path.empty() ? root_ : root_ / path;
    return place.empty() ? "." : place.native();
  }

  // The inode tells apart files that were made in the same tick, and whose folders were swapped.
  [[nodiscard]] uint64_t stamp_of(const struct stat& status) const {
    const std::array<uint64_t, 8> facts{salt_.high,
                                        salt_.low,
                                        trusts_inodes_ ? status.st_ino : 0,
                                        static_cast<uint64_t>(status.st_size),
                                        static_cast<uint64_t>(status.st_mtim.tv_sec),
                                        static_cast<uint64_t>(status.st_mtim.tv_nsec),
                                        static_cast<uint64_t>(status.st_ctim.tv_sec),
                                        static_cast<uint64_t>(status.st_ctim.tv_nsec)};
    return hash_of(memory_of(facts)).low;
  }

  [[nodiscard]] Facts facts_of(const struct stat& status) const {
    return {.size = static_cast<uint64_t>(status.st_size),
            .stamp = stamp_of(status),
            .mtime_s = status.st_mtim.tv_sec,
            .mtime_ns = static_cast<uint32_t>(status.st_mtim.tv_nsec),
            .mode = status.st_mode,
            .uid = status.st_uid,
            .gid = status.st_gid,
            .flags = status.st_nlink > 1 && !S_ISDIR(status.st_mode) ? uint32_t{Facts::linked} : 0U,
            .family = status.st_dev,
            .serial = status.st_ino};
  }

  // Of a folder or a file. A path that is too long for the kernel needs its folder's descriptor.
  [[nodiscard]] Result<Found> found_of(const std::string& path, const struct stat& status,
                                       int folder = -1) const {
    std::string place = place_of(path);
    if (place.size() >= PATH_MAX && folder >= 0) {
      place = fmt::format("/proc/self/fd/{}/{}", folder, name_of(path));
    }
    auto xattrs = read_xattrs(place);
    if (!xattrs) {
      return xattrs.error().within("cannot read " + shown(path));
    }
    return Found{.path = path,
                 .facts = facts_of(status),
                 .xattrs = std::move(*xattrs),
                 .holes = TRY(holes_of(path, place, status))};
  }

  [[nodiscard]] Result<std::string> holes_of(const std::string& path, const std::string& place,
                                             const struct stat& status) const {
    constexpr uint64_t kSectorBytes = 512;
    const auto size = static_cast<uint64_t>(status.st_size);
    if (!S_ISREG(status.st_mode) || size > kMaxFileBytes ||
        (status.st_blocks * kSectorBytes) + kMaxBlobBytes > size) {
      return std::string();
    }
    const auto fd = open_file(place, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (!fd) {
      return std::string();  // Reading it will say why.
    }
    std::string holes = find_holes(fd->get(), size, kMaxBlobBytes);
    if (struct stat after{}; fstat(fd->get(), &after) != 0 || stamp_of(after) != stamp_of(status)) {
      return changed_error(shown(path));
    }
    return holes;
  }

  // An overlay does not tell whether its upper layer is in memory.
  void note_file_system(const Path& path) {
    const uint32_t type = file_system_of(path);
    if (type == TMPFS_MAGIC || type == RAMFS_MAGIC || type == HUGETLBFS_MAGIC ||
        type == OVERLAYFS_SUPER_MAGIC) {
      has_memory_files_ = true;
    }
  }

  void note_device(const std::string& path, const struct stat& status) {
    if (status.st_dev == top_.st_dev) {
      return;
    }
    const std::scoped_lock lock(mutex_);
    if (other_devices_.insert(status.st_dev).second) {
      note_file_system(place_of(path));
    }
  }

  // A write through a mapping changes the file's times only if its page was clean. A file in memory
  // has no clean pages.
  static void clean_pages(int fd, const Read& read) {
    if (!read.into.empty()) {
      sync_file_range(fd, static_cast<off_t>(read.offset), static_cast<off_t>(read.into.size()),
                      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
    }
  }

  void note_time(const struct stat& status) {
    timespec now{};
    std::ignore = clock_gettime(CLOCK_REALTIME, &now);
    if (status.st_ctim.tv_sec < now.tv_sec - (kCoarseTick / 1s) ||
        status.st_ctim.tv_sec > now.tv_sec + (kCoarseTick / 1s)) {
      return;
    }
    const Duration age = ((now.tv_sec - status.st_ctim.tv_sec) * 1s) +
                         ((now.tv_nsec - status.st_ctim.tv_nsec) * 1ns);
    const Duration tick = status.st_ctim.tv_nsec == 0 ? kCoarseTick : kFineTick;
    const std::scoped_lock lock(mutex_);
    stamps_hold_from_ =
        std::max(stamps_hold_from_, Clock::now() + tick - std::max(age, Duration()));
  }

  Result<void> enter(const Walk& walk, const std::string& path, const struct stat& status,
                     const SharedFolder& above) {
    const auto folder =
        std::make_shared<const Folder>(Folder{path, {status.st_dev, status.st_ino}, above});
    for (const Folder* each = above.get(); each != nullptr; each = each->above.get()) {
      if (each->identity == folder->identity) {
        return fail(Errc::invalid, "{} leads in a loop back to {}", shown(path), shown(each->path));
      }
    }
    if (walk.selection.choose(path, true) == Selection::Choice::left) {
      return {};
    }
    TRY(walk.sink.add(TRY(found_of(path, status))));
    const auto read = [this, walk, folder] { return read_folder(walk, folder); };
    if (std::ranges::count(path, '/') < kMostNestedFolders) {
      return walk.tasks.share(read);
    }
    walk.tasks.submit(read);
    return {};
  }

  Result<void> read_folder(const Walk& walk, const SharedFolder& folder) {
    const auto fd =
        std::make_shared<Fd>(TRY(open_file(place_of(folder->path), O_RDONLY | O_DIRECTORY)));
    std::vector<std::string> paths;
    size_t slices = 0;
    Result<void> shared;
    const auto listed = visit_directory(fd->get(), [&](std::string_view name, mode_t type) {
      if (std::string path = joined(folder->path, name); walk.selection.may_need(path, type)) {
        paths.push_back(std::move(path));
      }
      if (paths.size() >= (slices < kSlicesOfOneSize ? kFirstSliceNames : kMaxSliceNames)) {
        ++slices;
        shared = walk.tasks.share([this, walk, folder, fd, slice = std::exchange(paths, {})] {
          return examine(walk, folder, fd->get(), slice);
        });
      }
      return shared;
    });
    if (!listed) {
      return shared ? listed.error().within(shown(folder->path)) : shared;
    }
    return examine(walk, folder, fd->get(), paths);
  }

  Result<void> examine(const Walk& walk, const SharedFolder& folder, int fd,
                       std::span<const std::string> paths) {
    for (const std::string& path : paths) {
      const char* name = name_of(path).data();
      struct stat status{};
      if (fstatat(fd, name, &status, follow_links_ ? 0 : AT_SYMLINK_NOFOLLOW) != 0) {
        const int cause = errno;
        return os_error(cause,
                        (follow_links_ ? "cannot read or follow " : "cannot read ") + shown(path));
      }
      if (name_of(path).size() > kMaxNameBytes) {
        return fail(Errc::invalid, "the name of {} is longer than {} bytes", shown(path),
                    kMaxNameBytes);
      }
      if (S_ISDIR(status.st_mode)) {
        TRY(enter(walk, path, status, folder));
      } else if (S_ISLNK(status.st_mode)) {
        TRY(add_link(walk, fd, path, status));
      } else if (S_ISREG(status.st_mode)) {
        note_time(status);
        note_device(path, status);
        TRY(walk.sink.add(TRY(found_of(path, status, fd))));
      } else if (walk.selection.choose(path, false) == Selection::Choice::taken) {
        walk.sink.skip_special(status.st_mode, shown(path));
      }
    }
    return {};
  }

  // One to a file that is in the source and has merely not been asked for is staged as that file.
  Result<void> add_link(const Walk& walk, int fd, const std::string& path,
                        const struct stat& status) {
    Found link{path, facts_of(status), TRY(read_link(fd, path))};
    const Selection& selection = walk.selection;
    const auto target = selection.is_all() ? std::nullopt : path_of_target(path, link.extra);
    if (!target || selection.choose(path, false) != Selection::Choice::taken) {
      return walk.sink.add(std::move(link));
    }
    struct stat followed{};
    if (fstatat(fd, name_of(path).data(), &followed, 0) != 0) {
      link.facts.flags |= Facts::dangling;
      return walk.sink.add(std::move(link));
    }
    if (is_reachable(selection, *target, S_ISDIR(followed.st_mode))) {
      return walk.sink.add(std::move(link));
    }
    if (!S_ISREG(followed.st_mode) || !may_follow(selection, path, *target)) {
      return unchosen_target_error(shown(path), *target);
    }
    TRY(check_link_opens_nothing(root_, path, real_path_of(path).value_or("")));
    note_time(followed);
    note_device(path, followed);
    Found file = TRY(found_of(path, followed, fd));
    file.facts.flags |= Facts::linked;  // Other links may lead to it too.
    return walk.sink.add(std::move(file));
  }

  // Nothing if it lies outside the source.
  [[nodiscard]] std::optional<std::string> real_path_of(const std::string& path) const {
    std::error_code unknown;
    const Path real =
        std::filesystem::canonical(place_of(path), unknown).lexically_relative(identity_);
    if (unknown || real.empty() || *real.begin() == "..") {
      return std::nullopt;
    }
    return real == "." ? "" : real.native();
  }

  // Whether the path will lead somewhere in the dataset. A link that it ends in is judged by
  // itself.
  [[nodiscard]] bool is_reachable(const Selection& selection, const std::string& path,
                                  bool is_folder) const {
    std::string folder;
    for (const std::string_view name : split(folder_of(path), '/')) {
      const std::string next = joined(folder, name);
      const auto real = real_path_of(next);
      if (real != next && selection.choose(next, false) != Selection::Choice::taken) {
        return false;
      }
      if (!real) {
        return true;  // Through a link that leaves the tree, and gets its own warning.
      }
      folder = *real;
    }
    return selection.choose(joined(folder, name_of(path)), is_folder) != Selection::Choice::left;
  }

  // Neither out of the source, nor to what has been excluded.
  [[nodiscard]] bool may_follow(const Selection& selection, const std::string& path,
                                const std::string& target) const {
    const auto real = real_path_of(path);
    return real && selection.choose_by_excludes(target, false) != Selection::Choice::left &&
           selection.choose_by_excludes(*real, false) != Selection::Choice::left;
  }

  [[nodiscard]] Result<std::string> read_link(int folder, const std::string& path) const {
    std::string target(kMaxLinkTargetBytes + 1, '\0');
    const ssize_t length = readlinkat(folder, name_of(path).data(), target.data(), target.size());
    if (length < 0 || std::cmp_greater(length, kMaxLinkTargetBytes)) {
      const int cause = length < 0 ? errno : ENAMETOOLONG;
      return os_error(cause, "cannot read the link " + shown(path));
    }
    return target.substr(0, length);
  }

  [[nodiscard]] Result<void> read_in(int folder, const Read& read) const {
    const std::string& path = read.file->path;
    // O_NONBLOCK, in case the name has become a pipe's.
    const Fd fd(openat(folder, name_of(path).data(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    if (!fd) {
      const int cause = errno;
      return cause == ENOENT ? changed_error(shown(path))
                             : os_error(cause, "cannot read " + shown(path));
    }
    clean_pages(fd.get(), read);
    // Files of /proc and the like claim to be empty, and are not.
    std::array<uint8_t, 1> beyond{};
    const auto count = read_at(fd.get(), read.into.empty() ? beyond : read.into, read.offset);
    struct stat status{};
    if (fstat(fd.get(), &status) != 0) {
      const int cause = errno;
      return os_error(cause, "cannot read " + shown(path));
    }
    if (stamp_of(status) != read.file->facts.stamp) {
      return changed_error(shown(path));
    }
    if (!count) {
      return count.error().within("cannot read " + shown(path));
    }
    if (*count != read.into.size()) {
      return fail(Errc::io, "{} does not hold the {} that its size says", shown(path),
                  count_of(read.file->facts.size, "byte"));
    }
    return {};
  }

  struct stat top_;
  Path root_;
  std::string lone_name_;
  std::string identity_;
  Id salt_;
  bool trusts_inodes_;
  bool follow_links_;
  std::atomic<bool> has_memory_files_ = false;
  mutable std::mutex mutex_;
  std::set<dev_t> other_devices_;
  Deadline stamps_hold_from_;
};

}  // namespace

Error unchosen_target_error(std::string_view shown_link, std::string_view target) {
  return fail(Errc::invalid,
              "the link {} leads to {}, which is not chosen.\n"
              "Choose that too, or leave the link out. For a folder's links, --follow-links stages "
              "what they point to.",
              shown_link, quote(target));
}

Result<std::unique_ptr<Source>> open_local_source(const std::string& path, bool follow_links) {
  struct stat status{};
  TRY(checked(stat(path.c_str(), &status), "cannot read", path));
  if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) {
    return fail(Errc::invalid, "{} is a {}, not a folder or a file", quote(path),
                special_kind(status.st_mode));
  }
  std::error_code problem;
  const Path canonical = std::filesystem::canonical(path, problem);
  if (problem) {
    return os_error(problem.value(), "cannot read " + quote(path));
  }
  return {std::make_unique<LocalSource>(path, canonical, status, follow_links)};
}

}  // namespace stokefs
