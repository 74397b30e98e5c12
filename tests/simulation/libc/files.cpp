// Files. They are real, but reading, writing and syncing go by the disk of the caller's host.
// StokeFS calls the functions whose names end in 64, and RocksDB the others.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "tests/simulation/libc/stand_in.h"
#include "tests/simulation/machine/disk.h"
#include "tests/simulation/machine/next_symbol.h"
#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"
#include "tests/simulation/machine/trace.h"

namespace stokefs::simulation {
namespace {

constexpr uint64_t kDiskBytes = 64 * kGiB;
constexpr uint64_t kDiskBlockBytes = 4096;

// A store times its disk as it starts, with the only reads and writes of this size. It does not
// look at the bytes, and copying them would take a quarter of the simulation's time.
constexpr size_t kSpeedTrialBytes = 8 * kMiB;

bool is_speed_trial(size_t size) {
  return size == kSpeedTrialBytes && this_disk() != nullptr;
}

// How much of a write there is room for. The last bytes of a disk may cut one short.
ssize_t room_for(int fd, size_t size) {
  const Disk* disk = this_disk();
  if (disk == nullptr || !disk->is_full || fd <= STDERR_FILENO || size == 0) {
    return static_cast<ssize_t>(size);
  }
  if (size > 1 && one_in(3)) {
    return static_cast<ssize_t>(any_between(1, size - 1));
  }
  count("writes refused by a full disk");
  return as_system_call(-ENOSPC);
}

// Every file belongs to the simulated user.
int hide_owner(int outcome, struct stat64* status) {
  if (outcome == 0 && is_simulating()) {
    status->st_uid = kUserId;
    status->st_gid = kGroupId;
  }
  return outcome;
}

void await_disk() {
  if (this_disk() != nullptr) {
    sleep_for(any_time(20us, 1ms));
  }
}

}  // namespace

extern "C" {

ssize_t simulated_write(int fd, const void* bytes, size_t size) {
  const ssize_t room = room_for(fd, size);
  if (room < 0) {
    return room;
  }
  if (Disk* disk = this_disk(); disk != nullptr && fd > STDERR_FILENO) {
    const bool appends = (fcntl(fd, F_GETFL) & O_APPEND) != 0;
    if (const off_t offset = lseek(fd, 0, appends ? SEEK_END : SEEK_CUR); offset >= 0) {
      disk->before_write(fd, offset, room);
    }
  }
  return REAL(write)(fd, bytes, room);
}

ssize_t simulated_pwrite(int fd, const void* bytes, size_t size, off_t offset) {
  await_disk();
  const ssize_t room = room_for(fd, size);
  if (room < 0 || is_speed_trial(size)) {
    return room;
  }
  if (Disk* disk = this_disk()) {
    disk->before_write(fd, offset, room);
  }
  return REAL(pwrite64)(fd, bytes, room, offset);
}

ssize_t simulated_pread(int fd, void* into, size_t size, off_t offset) {
  await_disk();
  return is_speed_trial(size) ? static_cast<ssize_t>(size) : REAL(pread64)(fd, into, size, offset);
}

int simulated_sync(int fd) {
  if (Disk* disk = this_disk()) {
    disk->sync(fd);
  }
  return 0;
}

// A store compares the times of a file's changes, which would differ from run to run. This one
// moves when the file loses a name.
int simulated_fstat(int fd, struct stat64* status) {
  const int outcome = REAL(fstat64)(fd, status);
  if (this_disk() != nullptr) {
    status->st_ctim = {.tv_sec = static_cast<time_t>(status->st_nlink)};
  }
  return hide_owner(outcome, status);
}

int simulated_fstatat(int base, const char* path, struct stat64* status, int flags) {
  return hide_owner(REAL(fstatat64)(base, path, status, flags), status);
}

int simulated_lstat(const char* path, struct stat64* status) {
  return simulated_fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

// A disk cache evicts by the times of its folders, which the kernel takes from the real clock.
int simulated_stat(const char* path, struct stat64* status) {
  const int outcome = simulated_fstatat(AT_FDCWD, path, status, 0);
  if (outcome == 0 && this_disk() != nullptr && S_ISDIR(status->st_mode)) {
    status->st_mtim = {};
  }
  return outcome;
}

int simulated_statvfs(const char* /*path*/, struct statvfs* about) {
  const Disk* disk = this_disk();
  const uint64_t blocks = kDiskBytes / kDiskBlockBytes;
  const uint64_t free_blocks = disk != nullptr && disk->is_full ? 0 : blocks;
  *about = {.f_bsize = kDiskBlockBytes,
            .f_frsize = kDiskBlockBytes,
            .f_blocks = blocks,
            .f_bfree = free_blocks,
            .f_bavail = free_blocks};
  return 0;
}

int simulated_fstatvfs(int /*fd*/, struct statvfs* about) {
  return simulated_statvfs("", about);
}

}  // extern "C"

STAND_IN(write, simulated_write);
STAND_IN(pwrite, simulated_pwrite);
STAND_IN(pwrite64, simulated_pwrite);
STAND_IN(pread64, simulated_pread);
STAND_IN(fsync, simulated_sync);
STAND_IN(fdatasync, simulated_sync);
STAND_IN(fstat64, simulated_fstat);
STAND_IN(fstatat64, simulated_fstatat);
STAND_IN(lstat64, simulated_lstat);
STAND_IN(stat, simulated_stat);
STAND_IN(stat64, simulated_stat);
STAND_IN(fstatvfs64, simulated_fstatvfs);
STAND_IN(statvfs, simulated_statvfs);
STAND_IN(statvfs64, simulated_statvfs);

}  // namespace stokefs::simulation
