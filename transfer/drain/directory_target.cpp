#include "transfer/drain/directory_target.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "client/mount_table.h"
#include "core/acl.h"
#include "core/text.h"
#include "core/xattrs.h"
#include "transfer/source/path.h"

namespace stokefs::drain {
namespace {

constexpr std::string_view kCommittedName = "record";  // Within a round's folder.
constexpr std::string_view kDraftPrefix = "draft-";    // Then the number that it is to have.
constexpr std::string_view kTrashPrefix = "trash-";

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

std::string path_of(const RecordFile& file) {
  return file.is_finished ? file.name() : joined(file.name(), kCommittedName);
}

std::string draft_name(uint64_t number, const Id& volume) {
  return fmt::format("{}{}-{}-", kDraftPrefix, number, volume.hex());
}

bool is_draft_up_to(std::string_view name, uint64_t round) {
  const auto parts = split(name, '-');
  return name.starts_with(kDraftPrefix) && parts.size() > 1 &&
         parse_number<uint64_t>(parts[1]).value_or(0) <= round;
}

}  // namespace

Found found_of(const struct stat& status) {
  return {.facts = {.size = static_cast<uint64_t>(status.st_size),
                    .mtime_s = status.st_mtim.tv_sec,
                    .mtime_ns = static_cast<uint32_t>(status.st_mtim.tv_nsec),
                    .mode = status.st_mode,
                    .flags = status.st_nlink > 1 ? uint32_t{Facts::linked} : 0U}};
}

// An ACL stays in the record, so that those which the target's own folders pass on can stay too.
uint32_t mode_at_target(int folder, const char* name, const Entry& entry) {
  const auto stored = std::ranges::find(entry.xattrs, kAccessAcl, &scratch::XattrData::name);
  const auto acl = stored == entry.xattrs.end() ? std::nullopt : Acl::parse(stored->value);
  if (!acl) {
    return entry.mode;
  }
  const uint32_t mode = acl->with_mode(entry.mode).safe_mode(entry.mode);
  const std::string place = fmt::format("/proc/self/fd/{}/{}", folder, name);
  const bool may_admit_more = lgetxattr(place.c_str(), kAccessAcl, nullptr, 0) > 0;
  return may_admit_more ? mode & ~uint32_t{S_IRWXG} : mode;
}

void apply_access(int folder, const char* name, const Entry& entry) {
  if (geteuid() == 0) {
    std::ignore = fchownat(folder, name, entry.uid, entry.gid, AT_SYMLINK_NOFOLLOW);
  }
  struct stat status{};
  if (!S_ISLNK(entry.mode) && fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
      !S_ISLNK(status.st_mode)) {
    const mode_t of_folder = S_IRWXU | (entry.mode & S_ISVTX) | (status.st_mode & S_ISGID);
    fchmodat(folder, name,
             (mode_at_target(folder, name, entry) & ACCESSPERMS) |
                 (S_ISDIR(entry.mode) ? of_folder : S_IRUSR),
             0);
  }
}

void apply_times(int folder, const char* name, const Entry& entry) {
  const std::array times{timespec{entry.atime.s(), entry.atime.ns()},
                         timespec{entry.mtime.s(), entry.mtime.ns()}};
  utimensat(folder, name, times.data(), AT_SYMLINK_NOFOLLOW);
}

// A missing target is not made again: its file system may not be mounted.
Result<int> DirectoryTarget::root() {
  const std::scoped_lock lock(mutex_);
  if (!root_) {
    TRY(check_outside_mounts(path_));
    Result<Fd> opened = open_file(path_, O_RDONLY | O_DIRECTORY);
    if (!opened && opened.error().code == Errc::not_found) {
      return fail(Errc::not_found,
                  "the directory is missing: mount its file system, or if it has been removed, "
                  "make it again with mkdir");
    }
    root_ = TRY(std::move(opened));
  }
  return root_.get();
}

Result<void> DirectoryTarget::make() {
  TRY(check_outside_mounts(path_));
  std::error_code problem;
  if (std::filesystem::create_directories(path_, problem)) {
    TRY(sync_directory(path_.parent_path()));
  }
  if (problem) {
    return os_error(problem.value(), "it cannot be made a directory");
  }
  return checked(faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS), "it cannot be written to");
}

Result<bool> DirectoryTarget::is_empty() {
  return std::ranges::all_of(TRY(list_directory(path_)), [](const std::string& name) {
    return name == "lost+found" || name.starts_with(scratch::kReservedPrefix);
  });
}

Result<std::optional<Found>> DirectoryTarget::look(const std::string& path, uint32_t /*mode*/) {
  const auto folder = TRY(find_folder(TRY(root()), folder_of(path)));
  const auto status =
      folder ? TRY(status_of(folder->get(), std::string(name_of(path)))) : std::nullopt;
  return status ? std::optional(found_of(*status)) : std::nullopt;
}

Result<bool> DirectoryTarget::has_folder(const std::string& path) {
  return TRY(find_folder(TRY(root()), path)).has_value();
}

Result<std::vector<uint64_t>> DirectoryTarget::holes_of(const std::string& path, uint64_t size) {
  const Fd file = TRY(open_file(path_ / path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW));
  std::vector<uint64_t> holes;
  for (uint64_t at = 0; at < size; at = holes.back()) {
    const off_t hole = lseek(file.get(), static_cast<off_t>(at), SEEK_HOLE);
    if (hole < 0 || std::cmp_greater_equal(hole, size)) {
      break;
    }
    const off_t data = lseek(file.get(), hole, SEEK_DATA);
    if (data < 0 && errno != ENXIO) {
      return os_error(errno, "cannot find its data");
    }
    holes.push_back(hole);
    holes.push_back(data < 0 ? size : std::min<uint64_t>(data, size));
  }
  return holes;
}

// A folder has the time that it has in the volume for as long as nobody else changes it.
Result<std::vector<std::string>> DirectoryTarget::find_missing(const Entry& folder,
                                                               const GetChildren& get_children) {
  const auto opened = TRY(find_folder(TRY(root()), folder.path));
  if (!opened) {
    return std::vector{folder.path};
  }
  const scratch::Time changed = TRY(mtime_of(opened->get()));
  std::vector<std::string> missing;
  if (changed == folder.mtime) {
    return missing;
  }
  std::vector<std::string> names = TRY(list_directory(opened->get()));
  std::ranges::sort(names);
  const std::vector<Entry> children = TRY(get_children());
  for (const Entry& child : children) {
    if (!std::ranges::binary_search(names, name_of(child.path))) {
      missing.push_back(child.path);
    }
  }
  if (missing.empty() && TRY(mtime_of(opened->get())) == changed) {
    apply_times(opened->get(), ".", folder);
  }
  return missing;
}

Result<std::vector<RecordFile>> DirectoryTarget::list_record() {
  std::vector<RecordFile> files;
  record_ = TRY(find_folder(TRY(root()), kRecordFolderName)).value_or(Fd());
  if (!record_) {
    return files;
  }
  const std::vector<std::string> names = TRY(list_directory(record_.get()));
  for (const std::string& name : names) {
    if (auto file = RecordFile::parse(name, 0)) {
      // If it has just gone, reading it tells.
      const auto status = TRY(status_of(record_.get(), path_of(*file)));
      file->bytes = status ? status->st_size : 0;
      files.push_back(*file);
    }
  }
  return files;
}

Result<void> DirectoryTarget::read_record(const RecordFile& file, MutableBytes start) {
  const Fd fd(
      openat(record_.get(), path_of(file).c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  TRY(checked(fd.get(), "cannot open it"));
  TRY(read_at(fd.get(), start, 0));
  return {};
}

// The record shows what private folders hold, so it is for those who may write to the target.
void DirectoryTarget::share_with_writers(int fd, bool is_folder) const {
  struct stat top{};
  if (fstat(root_.get(), &top) != 0) {
    return;
  }
  std::ignore = fchown(fd, geteuid() == 0 ? top.st_uid : static_cast<uid_t>(-1), top.st_gid);
  const bool is_guarded = (top.st_mode & S_ISVTX) != 0;
  mode_t mode = S_IRWXU | (top.st_mode & S_ISGID);
  mode |= (top.st_mode & S_IWGRP) != 0 && !is_guarded ? S_IRWXG : 0;
  mode |= (top.st_mode & S_IWOTH) != 0 && !is_guarded ? S_IRWXO : 0;
  fchmod(fd, is_folder ? mode : mode & DEFFILEMODE);
}

Result<void> DirectoryTarget::make_private_folder(int folder, const std::string& path) const {
  if (mkdirat(folder, path.c_str(), S_IRWXU) != 0) {
    return errno == EEXIST ? Result<void>() : os_error(errno, "cannot make a folder");
  }
  share_with_writers(TRY(open_folder(folder, path)).get(), true);
  return checked(fsync(TRY(open_folder(folder, folder_of(path))).get()), "cannot sync a folder");
}

Result<void> DirectoryTarget::write_private_file(const std::string& path, Bytes bytes) const {
  unlinkat(record_.get(), path.c_str(), 0);
  const Fd fd(openat(record_.get(), path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                     S_IRUSR | S_IWUSR));
  TRY(checked(fd.get(), "cannot write the record"));
  share_with_writers(fd.get(), false);
  Result<void> written = write_at(fd.get(), bytes, 0);
  if (written) {
    written = checked(fsync(fd.get()), "sync failed");
  }
  if (!written) {
    unlinkat(record_.get(), path.c_str(), 0);
    return written.error().within("cannot write the record");
  }
  return {};
}

Result<void> DirectoryTarget::write_finished_record(const RecordFile& file, Bytes bytes) {
  const std::string written = draft_name(file.number, Id::random());
  TRY(write_private_file(written, bytes));
  TRY(checked(renameat(record_.get(), written.c_str(), record_.get(), file.name().c_str()),
              "cannot put the record in place"));
  return checked(fsync(record_.get()), "cannot sync the record");
}

// What is of use in the volume's last draft need not be copied again.
Result<void> DirectoryTarget::take_draft(uint64_t number) {
  TRY(make_private_folder(TRY(root()), std::string(kRecordFolderName)));
  record_ = TRY(open_folder(TRY(root()), kRecordFolderName));
  const std::string stem = draft_name(number, volume_);
  draft_ = stem + Id::random().hex();
  const std::vector<std::string> names = TRY(list_directory(record_.get()));
  for (const std::string& name : names) {
    if (name.starts_with(stem) &&
        renameat(record_.get(), name.c_str(), record_.get(), draft_.c_str()) == 0) {
      break;
    }
  }
  TRY(make_private_folder(record_.get(), draft_));
  return make_private_folder(record_.get(), joined(draft_, kStagedName));
}

Result<void> DirectoryTarget::commit(uint64_t number, Bytes record) {
  TRY(write_private_file(joined(draft_, kCommittedName), record));
  TRY(checked(fsync(TRY(open_folder(record_.get(), draft_)).get()), "cannot sync the record"));
  if (renameat(record_.get(), draft_.c_str(), record_.get(),
               RecordFile{.number = number}.name().c_str()) != 0) {
    if (errno == EEXIST || errno == ENOTEMPTY || errno == ENOENT) {
      return fail(Errc::conflict, "another drainer has been at work there");
    }
    return os_error(errno, "cannot commit the round");
  }
  return checked(fsync(record_.get()), "cannot sync the record");
}

Result<void> DirectoryTarget::clear_away(std::span<const RecordFile> files, uint64_t round) {
  std::vector<std::string> names = TRY(list_directory(TRY(open_folder(record_.get(), "")).get()));
  std::erase_if(names, [&](const std::string& name) {
    return !name.starts_with(kTrashPrefix) && !is_draft_up_to(name, round);
  });
  std::ranges::transform(files, std::back_inserter(names), &RecordFile::name);
  for (const std::string& name : names) {
    const std::string trash = std::string(kTrashPrefix) + Id::random().hex();
    if (renameat(record_.get(), name.c_str(), record_.get(), trash.c_str()) == 0) {
      std::ignore = remove_tree(record_.get(), trash);  // The next round tries again.
    }
  }
  return {};
}

std::unique_ptr<Target> open_directory_target(const scratch::VolumeData& volume,
                                              Progress& progress) {
  return std::make_unique<DirectoryTarget>(volume, progress);
}

}  // namespace stokefs::drain
