#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "core/checksum.h"
#include "core/text.h"
#include "fs/drain/folders.h"
#include "fs/drain/target.h"
#include "fs/fuse/mount_table.h"
#include "fs/source/path.h"

namespace stokefs::drain {
namespace {

using scratch::InodeData;

constexpr uint64_t kPieceBytes = 4 * kMiB;

// A folder stays open to the drainer, and nothing becomes set-id. File systems that have no modes,
// owners or times still take the data.
void apply_attributes(int folder, const char* name, const InodeData& inode) {
  if (geteuid() == 0) {
    std::ignore = fchownat(folder, name, inode.uid, inode.gid, AT_SYMLINK_NOFOLLOW);
  }
  struct stat status{};
  if (!S_ISLNK(inode.mode) && fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
      !S_ISLNK(status.st_mode)) {
    const mode_t of_folder = S_IRWXU | (inode.mode & S_ISVTX) | (status.st_mode & S_ISGID);
    fchmodat(folder, name, (inode.mode & ACCESSPERMS) | (S_ISDIR(inode.mode) ? of_folder : 0), 0);
  }
  if (!S_ISDIR(inode.mode)) {
    const std::array times{timespec{inode.atime.s(), inode.atime.ns()},
                           timespec{inode.mtime.s(), inode.mtime.ns()}};
    utimensat(folder, name, times.data(), AT_SYMLINK_NOFOLLOW);
  }
}

// And reads it back, past the page cache where that can be dropped.
Result<void> write_file(int fd, uint64_t size, PieceReader& content) {
  struct Written {
    uint64_t offset;
    size_t length;
    uint32_t crc;
  };
  std::vector<Written> pieces;
  for (auto piece = TRY(content.next(kPieceBytes, true)); piece.bytes.size() > 0;
       piece = TRY(content.next(kPieceBytes, true))) {
    TRY(write_at(fd, piece.bytes.bytes(), piece.offset));
    sync_file_range(fd, piece.offset, piece.bytes.size(), SYNC_FILE_RANGE_WRITE);  // Only a hint.
    pieces.push_back({piece.offset, piece.bytes.size(), crc32c(piece.bytes.bytes())});
  }
  TRY(checked(ftruncate(fd, size), "cannot set its size"));
  TRY(checked(fsync(fd), "cannot sync it"));
  posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  for (const auto& [offset, length, crc] : pieces) {
    const Buffer copy(length);
    if (TRY(read_at(fd, copy.bytes(), offset)) != length || crc32c(copy.bytes()) != crc) {
      return fail(Errc::damaged, "it reads back wrongly after byte {}", offset);
    }
  }
  posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
  return {};
}

Result<void> check_outside_mounts(const Path& target) {
  std::error_code unknown;
  for (Path way = std::filesystem::weakly_canonical(target, unknown); way.has_relative_path();
       way = way.parent_path()) {
    if (find_mount(way)) {
      return fail(Errc::invalid, "it is on the StokeFS mount {}, which is no durable storage",
                  quote(way.native()));
    }
  }
  return {};
}

class DirectoryTarget final : public Target {
 public:
  explicit DirectoryTarget(const scratch::VolumeData& volume)
      : path_(volume.target), workshop_name_(std::string(kWorkshopPrefix) + volume.id.hex()) {}

  Result<bool> inspect() override {
    TRY(check_outside_mounts(path_));
    std::error_code problem;
    if (std::filesystem::create_directories(path_, problem)) {
      TRY(sync_directory(path_.parent_path()));
    }
    TRY(problem ? os_error(problem.value(), "it cannot be made a directory") : Result<void>());
    TRY(checked(faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS), "it cannot be written to"));
    return std::ranges::all_of(TRY(list_directory(path_)), [](const std::string& name) {
      return name == "lost+found" || name.starts_with(kWorkshopPrefix);
    });
  }

  // A missing target is not made again: its file system may not be mounted. Clearing the workshop
  // also leaves a drainer whose lease has lapsed with nothing to publish.
  Result<void> begin_round() override {
    TRY(check_outside_mounts(path_));
    root_ = TRY(open_file(path_, O_RDONLY | O_DIRECTORY));
    TRY(remove_tree(root_.get(), workshop_name_));
    workshop_ = Fd();
    return {};
  }

  void end_round() override {
    if (workshop_) {
      // Only its own things: after a lapse another drainer may be at work.
      std::ignore = remove_tree(root_.get(), joined(workshop_name_, round_name_));
      unlinkat(root_.get(), workshop_name_.c_str(), AT_REMOVEDIR);
    }
    workshop_ = Fd();
    unsynced_ = Fd();
    root_ = Fd();
  }

  Result<SharedPrepared> prepare(const Item& item, const std::string& twin,
                                 PieceReader& content) override {
    const auto made = std::make_shared<Made>();
    const InodeData& inode = item.inode;
    if (S_ISDIR(inode.mode)) {
      return {made};
    }
    const int folder = TRY(workshop());
    const char* name = made->name.c_str();
    if (S_ISLNK(inode.mode)) {
      TRY(checked(symlinkat(inode.target.c_str(), folder, name), "cannot make a link"));
    } else if (twin.empty() || !link_twin(twin, inode, folder, name)) {
      const Fd fd(openat(folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
      TRY(checked(fd.get(), "cannot make a file"));
      TRY(write_file(fd.get(), inode.size, content));
    }
    apply_attributes(folder, name, inode);
    return {made};
  }

  Result<void> publish(const std::string& path, const Item& item, Prepared& prepared,
                       uint32_t /*old_mode*/) override {
    if (S_ISDIR(item.inode.mode)) {
      apply_attributes(TRY(make_folder(root_.get(), path)).get(), ".", item.inode);
      return {};
    }
    const int folder = TRY(change_in(folder_of(path), true));
    const std::string name(name_of(path));
    const char* made = static_cast<Made&>(prepared).name.c_str();
    if (renameat(workshop_.get(), made, folder, name.c_str()) == 0) {
      return {};
    }
    TRY(errno == EISDIR ? move_aside(folder, name) : os_error(errno, "cannot put it in place"));
    return checked(renameat(workshop_.get(), made, folder, name.c_str()), "cannot put it in place");
  }

  Result<void> set_attributes(const Item& item) override {
    if (const auto folder = open_folder(root_.get(), folder_of(item.path))) {
      apply_attributes(folder->get(), std::string(name_of(item.path)).c_str(), item.inode);
    }
    return {};
  }

  Result<void> remove(const std::string& path, uint32_t mode) override {
    const auto folder = change_in(folder_of(path), false);
    if (!folder) {
      return folder.error().code == Errc::not_found ? Result<void>() : folder.error();
    }
    const bool is_done = unlinkat(*folder, std::string(name_of(path)).c_str(),
                                  S_ISDIR(mode) ? AT_REMOVEDIR : 0) == 0 ||
                         errno == ENOENT || errno == ENOTEMPTY || errno == EEXIST ||
                         errno == ENOTDIR || errno == EISDIR;
    return is_done ? Result<void>() : os_error(errno, "cannot remove it");
  }

  Result<void> settle() override {
    const Fd folder = std::exchange(unsynced_, Fd());
    return folder ? checked(fsync(folder.get()), "cannot sync a folder") : Result<void>();
  }

  std::string hidden_path() override {
    return fmt::format("{}/{}/{}", workshop_name_, round_name_, Id::random().hex());
  }

  Result<void> move_folder(const std::string& built, const std::string& path,
                           const std::set<std::string>& dropped) override {
    TRY(settle());
    const int from = TRY(workshop());
    const std::string hidden(name_of(built));
    const int to = TRY(change_in(folder_of(path), true));
    const std::string name(name_of(path));
    const auto old = open_folder(to, name);
    if (old) {
      TRY(carry_over(old->get(), TRY(open_folder(from, hidden)).get(), path, dropped));
    } else if (old.error().code != Errc::not_found) {
      return old.error();
    }
    if (renameat2(from, hidden.c_str(), to, name.c_str(), RENAME_EXCHANGE) == 0) {
      return settle();
    }
    // Where two names cannot be exchanged, as on NFS, the old one stays in sight until the new is
    // in.
    const std::string aside = name.substr(0, kMaxStemBytes).append(kAsideSuffix);
    if (faccessat(to, name.c_str(), F_OK, AT_SYMLINK_NOFOLLOW) == 0) {
      TRY(remove_tree(to, aside));
      TRY(checked(renameat(to, name.c_str(), to, aside.c_str()), "cannot replace the old one"));
    } else if (const auto left = open_folder(to, aside)) {
      TRY(carry_over(left->get(), TRY(open_folder(from, hidden)).get(), path, dropped));
    }
    TRY(checked(renameat(from, hidden.c_str(), to, name.c_str()), "cannot put it in place"));
    std::ignore = renameat(to, aside.c_str(), from, hidden.c_str());  // If there is one.
    return settle();
  }

 private:
  struct Made final : Prepared {
    std::string name = Id::random().hex();
  };

  // Made when it is first needed, so that a full target can still take deletions.
  Result<int> workshop() {
    const std::scoped_lock lock(mutex_);
    if (!workshop_) {
      workshop_ = TRY(make_folder(root_.get(), joined(workshop_name_, round_name_)));
    }
    return workshop_.get();
  }

  // Gives the folder, once the changes in any other are durable.
  Result<int> change_in(std::string_view folder, bool makes) {
    if (!unsynced_ || folder != unsynced_path_) {
      TRY(settle());
      unsynced_ = TRY(makes ? make_folder(root_.get(), folder) : open_folder(root_.get(), folder));
      unsynced_path_ = folder;
    }
    return unsynced_.get();
  }

  // Files are only ever replaced, so two names can share one.
  bool link_twin(const std::string& twin, const InodeData& inode, int to, const char* name) const {
    const auto folder = open_folder(root_.get(), folder_of(twin));
    const std::string twin_name(name_of(twin));
    struct stat status{};
    return folder && fstatat(folder->get(), twin_name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISREG(status.st_mode) && std::cmp_equal(status.st_size, inode.size) &&
           status.st_mtim.tv_sec == inode.mtime.s() &&
           linkat(folder->get(), twin_name.c_str(), to, name, 0) == 0;
  }

  // A folder that is in a file's way may hold what must not be deleted.
  static Result<void> move_aside(int folder, const std::string& name) {
    const std::string aside = name_when_replaced(name);
    return unlinkat(folder, name.c_str(), AT_REMOVEDIR) == 0
               ? Result<void>()
               : checked(renameat(folder, name.c_str(), folder, aside.c_str()),
                         "a folder is in its way");
  }

  Path path_;
  std::string workshop_name_;
  std::string round_name_ = Id::random().hex();  // Within the workshop.
  Fd root_;
  std::mutex mutex_;
  Fd workshop_;
  Fd unsynced_;
  std::string unsynced_path_;
};

}  // namespace

std::unique_ptr<Target> open_directory_target(const scratch::VolumeData& volume) {
  return std::make_unique<DirectoryTarget>(volume);
}

}  // namespace stokefs::drain
