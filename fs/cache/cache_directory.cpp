#include "fs/cache/cache_directory.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "core/dir_lock.h"
#include "core/text.h"
#include "fs/cache/cached_blob.h"

namespace stokefs {
namespace {

constexpr int kCacheFormat = 1;
constexpr uint64_t kMaxDiskReserveBytes = 4 * kGiB;

// What a write may take beyond its blocks: the checksums, and the file system's own records.
constexpr uint64_t kOverheadBytes = 4 * kPageBytes;

// Others delete files, as cleaners of scratch disks do.
constexpr Duration kSurveyInterval = 10min;

// Nothing outside it is touched, so users and formats can share a directory.
Path root_of(const Path& directory) {
  return directory / fmt::format("stokefs-cache-{}-uid{}", kCacheFormat, geteuid());
}

uint64_t disk_bytes(const Path& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 ? uint64_t{512} * status.st_blocks : 0;
}

// Of the nearest directory that exists.
dev_t device_of(Path path) {
  struct stat status{};
  while (stat(path.c_str(), &status) != 0 && path.has_relative_path()) {
    path = path.parent_path();
  }
  return status.st_dev;
}

Result<std::vector<std::string>> list_ids(const Path& folder) {
  auto names = TRY(list_directory(folder));
  std::erase_if(names, [](const std::string& name) { return !Id::from_hex(name); });
  return names;
}

}  // namespace

Result<void> CacheDirectory::prepare(const Path& directory) {
  const Path root = root_of(directory);
  TRY(make_private_directory(root));
  struct stat status{};
  // Checksums find accidents, not forgeries, and file modes do not bind what is cached.
  if (lstat(root.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
      ((status.st_mode & 077U) != 0 && chmod(root.c_str(), 0700) != 0)) {
    return fail(Errc::denied, "{} is not a directory of your own", quote(root.native()));
  }
  return {};
}

Path CacheDirectory::folder_of(const Path& directory, const Id& version) {
  return root_of(directory) / version.hex();
}

CacheDirectory::CacheDirectory(CacheOptions options)
    : options_(std::move(options)), device_(device_of(options_.directory)) {}

Result<void> CacheDirectory::claim(const std::set<Id>& in_use) {
  const Path root = root_of(options_.directory);
  if (lock_ && check_still_locked(lock_, root)) {
    return {};
  }
  lock_ = Fd();
  if (device_of(options_.directory) != device_) {
    return fail(Errc::not_found, "its disk is no longer there");
  }
  TRY(prepare(options_.directory));
  auto lock = lock_directory(root);
  if (!lock) {
    return lock.error().code == Errc::conflict
               ? fail(Errc::conflict, "another mount is writing to it")
               : lock.error();
  }
  TRY(survey());
  // An earlier mount may have been allowed more.
  for (const std::set<Id>& spared : {in_use, std::set<Id>()}) {
    while (used_bytes_ > options_.size_bytes && TRY(evict_one(spared))) {
    }
  }
  lock_ = std::move(*lock);
  return {};
}

Result<void> CacheDirectory::survey() {
  folders_.clear();
  used_bytes_ = 0;
  for (const std::string& name : TRY(list_ids(root_of(options_.directory)))) {
    const Id version = Id::from_hex(name).value_or(Id());
    const Path path = folder_of(options_.directory, version);
    std::error_code problem;
    if (!std::filesystem::is_directory(std::filesystem::symlink_status(path, problem))) {
      std::filesystem::remove(path, problem);
      continue;
    }
    Folder& folder = folders_[version];
    folder.used = std::filesystem::last_write_time(path, problem);
    recount(folder, 0, disk_bytes(path));
    for (const std::string& blob : TRY(list_ids(path))) {
      recount(folder, 0, disk_bytes(path / blob));
    }
  }
  surveyed_ = Clock::now();
  return {};
}

void CacheDirectory::recount(Folder& folder, uint64_t before, uint64_t after) {
  used_bytes_ -= folder.bytes;
  folder.bytes = minus_or_zero(folder.bytes + after, before);
  used_bytes_ += folder.bytes;
}

// A twentieth of the disk, if it tells its size, is left to its other users.
bool CacheDirectory::has_room(uint64_t bytes) const {
  struct statvfs disk{};
  fstatvfs(lock_.get(), &disk);
  const uint64_t reserve_bytes =
      std::min<uint64_t>(disk.f_blocks * disk.f_frsize / 20, kMaxDiskReserveBytes);
  return used_bytes_ + bytes <= options_.size_bytes &&
         (disk.f_blocks == 0 || disk.f_bavail * disk.f_frsize >= bytes + reserve_bytes);
}

// Removes a blob of the version that was used longest ago. False if there is none to remove.
Result<bool> CacheDirectory::evict_one(const std::set<Id>& spared) {
  const auto oldest = std::ranges::min_element(folders_, {}, [&](const auto& each) {
    return std::pair(spared.contains(each.first), each.second.used);
  });
  if (oldest == folders_.end() || spared.contains(oldest->first)) {
    return false;
  }
  const Path path = folder_of(options_.directory, oldest->first);
  Folder& folder = oldest->second;
  if (auto names = folder.doomed.empty() ? list_ids(path) : Error()) {
    folder.doomed = std::move(*names);
  }
  if (folder.doomed.empty()) {
    rmdir(path.c_str());
    used_bytes_ -= folder.bytes;
    folders_.erase(oldest);
    return true;
  }
  const Path blob = path / folder.doomed.back();
  folder.doomed.pop_back();
  const uint64_t bytes = disk_bytes(blob);
  std::error_code problem;
  if (std::filesystem::remove_all(blob, problem); problem) {
    return os_error(problem.value(), "cannot remove " + quote(blob.native()));
  }
  recount(folder, bytes, 0);
  std::filesystem::last_write_time(path, folder.used, problem);
  return true;
}

Result<void> CacheDirectory::add(const Id& version, const Id& blob, size_t first, Bytes blocks,
                                 const std::set<Id>& in_use) {
  TRY(claim(in_use));
  const Path path = folder_of(options_.directory, version);
  // Writing over damaged blocks takes no room.
  const auto known = CachedBlob::open(path, blob, CachedBlob::Use::read);
  const bool is_repair = known && known->has_room_for(first, blocks.size() / kBlockBytes);
  while (!is_repair && !has_room(blocks.size() + kOverheadBytes)) {
    if (!TRY(evict_one(in_use))) {
      return Clock::now() - surveyed_ > kSurveyInterval ? survey() : Result<void>();
    }
  }
  const uint64_t before = disk_bytes(path) + disk_bytes(path / blob.hex());
  if (mkdir(path.c_str(), 0700) == 0) {
    recount(folders_[version], folders_[version].bytes, 0);
    touch(version);
  }
  if (std::error_code ignored; !known) {
    std::filesystem::remove_all(path / blob.hex(), ignored);  // Whatever has taken its place.
  }
  auto file = CachedBlob::open(path, blob, CachedBlob::Use::write);
  auto wrote = file ? file->write(first, blocks) : file.error();
  recount(folders_[version], before, disk_bytes(path) + (file ? file->disk_bytes() : 0));
  return wrote;
}

void CacheDirectory::touch(const Id& version) {
  const auto now = std::filesystem::file_time_type::clock::now();
  std::error_code ignored;
  std::filesystem::last_write_time(folder_of(options_.directory, version), now, ignored);
  if (const auto folder = folders_.find(version); folder != folders_.end()) {
    folder->second.used = now;
  }
}

}  // namespace stokefs
