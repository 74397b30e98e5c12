// The library that `stokefs run --intercept` preloads. It needs only the C library, and keeps no
// table of descriptors: it asks the kernel about one at each call, so dup, close and exec need no
// care. Whatever it is not sure of goes to the C library's own function.
#undef _FILE_OFFSET_BITS  // Both names of each function are defined here,
#undef _FORTIFY_SOURCE    // and the headers are to define neither.

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "client/intercept/entry.h"
#include "core/file_system_types.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace {

constexpr size_t kLeastReadBytes = size_t{128} << 10U;
constexpr uint64_t kLeastFileBytes = uint64_t{1} << 20U;
constexpr size_t kMaxReadBytes = 0x7FFFF000;  // Linux's own.
constexpr unsigned kCallsPerLook = 256;

template <class Function>
Function* next_definition(std::atomic<Function*>& known, const char* name) {
  if (known.load() == nullptr) {
    known = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
  }
  return known;
}

std::atomic<ssize_t (*)(int, void*, size_t)> known_read;
std::atomic<ssize_t (*)(int, void*, size_t, off64_t)> known_pread;
std::atomic<int (*)(int)> known_isatty;

sigset_t blocked_at_start;  // Some launchers leave signals blocked.

// Looked up now, since dlsym is not safe in a signal's handler. Other constructors may call first.
__attribute__((constructor)) void start() {
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked_at_start);
  next_definition(known_read, "read");
  next_definition(known_pread, "pread64");
  next_definition(known_isatty, "isatty");
}

struct Engine {
  decltype(stokefs_is_refused)* is_refused;
  decltype(stokefs_read_from_stores)* read_from_stores;
};
Engine engine;
pthread_once_t engine_once = PTHREAD_ONCE_INIT;

void load_engine() {
  Dl_info own{};
  const char* slash = dladdr(&engine, &own) != 0 ? strrchr(own.dli_fname, '/') : nullptr;
  char path[PATH_MAX];
  if (slash == nullptr ||
      snprintf(path, sizeof(path), "%.*s/%s", static_cast<int>(slash - own.dli_fname),
               own.dli_fname, STOKEFS_ENGINE) >= PATH_MAX) {
    return;
  }
  if (void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL)) {
    engine = {reinterpret_cast<decltype(engine.is_refused)>(dlsym(library, "stokefs_is_refused")),
              reinterpret_cast<decltype(engine.read_from_stores)>(
                  dlsym(library, "stokefs_read_from_stores"))};
  }
}

// A thread that has blocked a signal may be in its handler, where the engine could not allocate.
bool has_engine() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigemptyset(&before);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  bool is_safe = true;
  for (int signal = 1; signal < NSIG && is_safe; ++signal) {
    is_safe = sigismember(&before, signal) != 1 || sigismember(&blocked_at_start, signal) == 1;
  }
  if (is_safe) {
    pthread_once(&engine_once, load_engine);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return is_safe && engine.is_refused != nullptr && engine.read_from_stores != nullptr;
}

// Asks no file system, only the kernel's cache.
bool is_regular_file(int fd, struct statx& status) {
  return fd >= 0 &&
         statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO | STATX_SIZE,
               &status) == 0 &&
         S_ISREG(status.stx_mode);
}

// A device's number may pass to another mount, so what is known of it is trusted only for a while.
// That costs time at worst: the engine reads only what a mount of ours answers for.
bool is_read_only_fuse(int fd, uint64_t device) {
  struct Known {
    uint64_t device;
    unsigned calls_left;
    bool is_fuse;
  };
  static thread_local Known known __attribute__((tls_model("initial-exec")));
  if (known.device != device || known.calls_left-- == 0) {
    struct statfs64 status{};
    known = {device, kCallsPerLook,
             fstatfs64(fd, &status) == 0 && status.f_type == stokefs::kFuseType &&
                 (status.f_flags & ST_RDONLY) != 0};
  }
  return known.is_fuse;
}

// The file's size if the engine may read it, or else 0.
uint64_t size_if_eligible(int fd, size_t count, StokefsLargeFile& file) {
  struct statx status;  // NOLINT(*-member-init): most calls end before it is needed.
  if (count < kLeastReadBytes) {
    return 0;
  }
  const int caller_errno = errno;
  bool is_eligible = is_regular_file(fd, status) && status.stx_dev_major == 0 &&
                     status.stx_size >= kLeastFileBytes;
  if (is_eligible) {
    file = {fd, makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino};
    is_eligible = is_read_only_fuse(fd, file.device) && has_engine() && !engine.is_refused(&file);
  }
  errno = caller_errno;
  if (is_eligible) {
    pthread_testcancel();  // As the C library's read does, and the engine does not.
  }
  return is_eligible ? status.stx_size : 0;
}

ssize_t read_large(const StokefsLargeFile& file, uint64_t size, void* into, size_t count,
                   off64_t offset) {
  const int caller_errno = errno;
  size_t done = 0;
  if (offset >= 0 && static_cast<uint64_t>(offset) < size) {
    const size_t left = size - offset;
    done = engine.read_from_stores(&file, into, count < left ? count : left, offset);
    errno = caller_errno;
    if (done == count || done == left) {
      return static_cast<ssize_t>(done);
    }
  }
  const ssize_t rest = next_definition(known_pread, "pread64")(
      file.fd, static_cast<char*>(into) + done, count - done, offset + static_cast<off64_t>(done));
  if (done == 0) {
    return rest;
  }
  errno = caller_errno;
  return static_cast<ssize_t>(done) + (rest > 0 ? rest : 0);
}

}  // namespace

// NOLINTBEGIN(*-reserved-identifier,*-identifier-naming,*-inconsistent-declaration-parameter-name)

// It takes its bytes' place in one step, as the kernel does, so that threads and processes that
// share an offset never read the same bytes. If one of them has just moved the offset, that place
// may reach beyond the end, and it gives that part back.
EXPORTED ssize_t read(int fd, void* into, size_t count) {
  StokefsLargeFile file{};
  const uint64_t size = count <= kMaxReadBytes ? size_if_eligible(fd, count, file) : 0;
  const off64_t left = size > 0 ? static_cast<off64_t>(size) - lseek64(fd, 0, SEEK_CUR) : 0;
  const off64_t claimed = left < static_cast<off64_t>(count) ? left : static_cast<off64_t>(count);
  const off64_t end = claimed > 0 ? lseek64(fd, claimed, SEEK_CUR) : -1;
  if (end < 0) {
    return next_definition(known_read, "read")(fd, into, count);
  }
  const ssize_t outcome = read_large(file, size, into, claimed, end - claimed);
  const off64_t unread = claimed - (outcome > 0 ? outcome : 0);
  if (unread == 0) {
    return outcome;
  }
  // After a failure, another reader may have gone on. The gap must not pass for a short read.
  if (static_cast<uint64_t>(end - unread) < size && lseek64(fd, 0, SEEK_CUR) != end) {
    errno = EIO;
    return -1;
  }
  lseek64(fd, -unread, SEEK_CUR);
  return outcome;
}

EXPORTED ssize_t pread64(int fd, void* into, size_t count, off64_t offset) {
  StokefsLargeFile file{};
  const uint64_t size = count <= kMaxReadBytes ? size_if_eligible(fd, count, file) : 0;
  if (size == 0) {
    return next_definition(known_pread, "pread64")(fd, into, count, offset);
  }
  return read_large(file, size, into, count, offset);
}

EXPORTED ssize_t pread(int fd, void* into, size_t count, off_t offset) {
  return pread64(fd, into, count, offset);
}

// Programs that are built with _FORTIFY_SOURCE call these.
extern "C" [[noreturn]] void __chk_fail();

EXPORTED ssize_t __read_chk(int fd, void* into, size_t count, size_t room) {
  if (count > room) {
    __chk_fail();
  }
  return read(fd, into, count);
}

EXPORTED ssize_t __pread64_chk(int fd, void* into, size_t count, off64_t offset, size_t room) {
  if (count > room) {
    __chk_fail();
  }
  return pread64(fd, into, count, offset);
}

EXPORTED ssize_t __pread_chk(int fd, void* into, size_t count, off_t offset, size_t room) {
  return __pread64_chk(fd, into, count, offset, room);
}

// Python asks this of each file that it opens, and the kernel would pass it on to the mount.
EXPORTED int isatty(int fd) noexcept {
  const int caller_errno = errno;
  if (struct statx status{}; is_regular_file(fd, status)) {
    errno = ENOTTY;
    return 0;
  }
  errno = caller_errno;
  return next_definition(known_isatty, "isatty")(fd);
}

// NOLINTEND(*-reserved-identifier,*-identifier-naming,*-inconsistent-declaration-parameter-name)
