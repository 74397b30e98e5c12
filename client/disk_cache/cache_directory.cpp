#include "client/disk_cache/cache_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "client/disk_cache/cached_blob.h"
#include "core/dir_lock.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr int kCacheFormat = 1;
constexpr uint64_t kMaxDiskReserveBytes = 4 * kGiB;

// What a write may take beyond its blocks: the checksums, and the file system's own records.
constexpr uint64_t kOverheadBytes = 5 * kPageBytes;

// Others delete files, as cleaners of scratch disks do.
constexpr Duration kSurveyInterval = 10min;

constexpr Duration kSpareListingInterval = 60s;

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
  auto listed = list_directory(folder);
  if (!listed && listed.error().code != Errc::not_found) {
    return listed;
  }
  auto names = listed ? std::move(*listed) : std::vector<std::string>();
  std::erase_if(names, [](const std::string& name) { return !Id::from_hex(name); });
  return names;
}

// Whether a mount that is still there has read the version lately.
bool is_marked(const Path& folder) {
  std::error_code problem;
  const auto used = std::filesystem::last_write_time(folder, problem);
  if (problem || decltype(used)::clock::now() - used > CacheDirectory::kInUseTime) {
    return false;
  }
  const auto fd = open_file(folder, O_RDONLY | O_DIRECTORY);
  return fd && flock(fd->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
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

// A link is made in one step, and takes no room.
Id CacheDirectory::identify(const Path& directory, const Id& proposed) {
  const Path link = root_of(directory) / "id";
  std::error_code ignored;
  std::filesystem::create_symlink(proposed.hex(), link, ignored);
  return Id::from_hex(std::filesystem::read_symlink(link, ignored).native()).value_or(proposed);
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
  identify(options_.directory, options_.id);  // In case it has been deleted.
  auto lock = lock_directory(root);
  if (!lock) {
    return lock.error().code == Errc::conflict
               ? fail(Errc::conflict, "another mount is writing to it")
               : lock.error();
  }
  TRY(survey());
  // An earlier mount may have been allowed more.
  for (const bool spares_none : {false, true}) {
    while (used_bytes_ > options_.size_bytes && TRY(evict_one(in_use, spares_none))) {
    }
  }
  lock_ = std::move(*lock);
  return {};
}

Result<void> CacheDirectory::survey() {
  folders_.clear();
  used_bytes_ = disk_bytes(root_of(options_.directory));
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
bool CacheDirectory::disk_has_room(uint64_t bytes) const {
  struct statvfs disk{};
  fstatvfs(lock_.get(), &disk);
  const uint64_t reserve_bytes =
      std::min<uint64_t>(disk.f_blocks * disk.f_frsize / 20, kMaxDiskReserveBytes);
  return disk.f_blocks == 0 || disk.f_bavail * disk.f_frsize >= bytes + reserve_bytes;
}

// Removes a blob of the version that was used longest ago. False if there is none to remove.
Result<bool> CacheDirectory::evict_one(const std::set<Id>& in_use, bool spares_none) {
  std::erase_if(marks_, [&](const auto& mark) { return !in_use.contains(mark.first); });
  auto oldest = folders_.end();
  for (auto each = folders_.begin(); each != folders_.end(); ++each) {
    if ((oldest == folders_.end() || each->second.used < oldest->second.used) &&
        (spares_none || (!in_use.contains(each->first) &&
                         !is_marked(folder_of(options_.directory, each->first))))) {
      oldest = each;
    }
  }
  if (oldest == folders_.end()) {
    return false;
  }
  const Path path = folder_of(options_.directory, oldest->first);
  Folder& folder = oldest->second;
  if (folder.doomed.empty()) {
    folder.doomed = TRY(list_ids(path));
  }
  if (folder.doomed.empty()) {
    rmdir(path.c_str());
    used_bytes_ -= folder.bytes;
    folders_.erase(oldest);
    return true;
  }
  const Path blob = path / folder.doomed.back();
  folder.doomed.pop_back();
  TRY(remove(folder, blob));
  return true;
}

// False if there is none.
Result<bool> CacheDirectory::evict_spare(const IsSpare& is_spare) {
  for (auto& [version, folder] : folders_) {
    const Path path = folder_of(options_.directory, version);
    if (folder.unjudged.empty() && folder.listed < Clock::now() - kSpareListingInterval) {
      folder.unjudged = TRY(list_ids(path));
      folder.listed = Clock::now();
    }
    while (!folder.unjudged.empty()) {
      const std::string name = std::move(folder.unjudged.back());
      folder.unjudged.pop_back();
      if (is_spare(version, Id::from_hex(name).value_or(Id()))) {
        TRY(remove(folder, path / name));
        return true;
      }
    }
  }
  return false;
}

Result<void> CacheDirectory::remove(Folder& folder, const Path& blob) {
  const uint64_t bytes = disk_bytes(blob);
  std::error_code problem;
  if (std::filesystem::remove_all(blob, problem); problem) {
    return os_error(problem.value(), "cannot remove " + quote(blob.native()));
  }
  recount(folder, bytes, 0);
  std::filesystem::last_write_time(blob.parent_path(), folder.used, problem);
  return {};
}

Result<bool> CacheDirectory::add(const Id& version, const Id& blob, uint32_t first, Bytes blocks,
                                 const std::set<Id>& in_use, const IsSpare& is_spare,
                                 std::span<const Proof> proofs) {
  TRY(claim(in_use));
  const Path path = folder_of(options_.directory, version);
  // Writing over damaged blocks takes no room.
  const auto known = CachedBlob::open(path, blob, CachedBlob::Use::read);
  const auto count = static_cast<uint32_t>(blocks.size() / kBlockBytes);
  uint64_t bytes = known && known->has_room_for(first, count) ? 0 : blocks.size() + kOverheadBytes;
  if (!proofs.empty() && known && !known->proofs(first, count).empty()) {
    proofs = {};
  }
  for (const Proof& proof : proofs) {
    bytes += CachedBlob::room_for(proof);
  }
  const bool is_own = is_spare && !is_spare(version, blob);
  while (bytes > 0 && (used_bytes_ + bytes > options_.size_bytes || !disk_has_room(bytes))) {
    if (!TRY(evict_one(in_use)) && !(is_own && TRY(evict_spare(is_spare)))) {
      if (used_bytes_ + bytes <= options_.size_bytes) {
        return fail(Errc::no_space, "its disk is nearly full");
      }
      if (Clock::now() - surveyed_ > kSurveyInterval) {
        lock_ = Fd();  // The next claim counts everything again.
      }
      return false;
    }
  }
  const uint64_t before = disk_bytes(path) + disk_bytes(path / blob.hex());
  if (mkdir(path.c_str(), 0700) == 0) {
    recount(folders_[version], folders_[version].bytes, 0);
    touch(version, in_use);
  }
  if (std::error_code ignored; !known) {
    std::filesystem::remove_all(path / blob.hex(), ignored);  // Whatever has taken its place.
  }
  auto file = CachedBlob::open(path, blob, CachedBlob::Use::write);
  auto wrote = file ? file->write(first, blocks) : file.error();
  for (size_t i = 0; wrote && i < proofs.size(); ++i) {
    wrote = file->write_proof(proofs[i]);
  }
  recount(folders_[version], before, disk_bytes(path) + (file ? file->disk_bytes() : 0));
  TRY(wrote);
  return true;
}

void CacheDirectory::touch(const Id& version, const std::set<Id>& in_use) {
  const Path path = folder_of(options_.directory, version);
  const auto now = std::filesystem::file_time_type::clock::now();
  std::error_code ignored;
  std::filesystem::last_write_time(path, now, ignored);
  std::erase_if(marks_, [&](const auto& mark) { return !in_use.contains(mark.first); });
  if (auto mark = open_file(path, O_RDONLY | O_DIRECTORY);
      mark && flock(mark->get(), LOCK_SH | LOCK_NB) == 0) {
    marks_[version] = std::move(*mark);
  }
  if (const auto folder = folders_.find(version); folder != folders_.end()) {
    folder->second.used = now;
  }
}

}  // namespace stokefs
