// Changes to folders. They are real, and the disk of the caller's host learns how to undo them.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <cstdio>

#include "tests/simulation/libc/stand_in.h"
#include "tests/simulation/machine/disk.h"
#include "tests/simulation/machine/next_symbol.h"

namespace stokefs::simulation {
namespace {

int change_names(std::initializer_list<Disk::Place> places, const std::function<int()>& call) {
  Disk* disk = this_disk();
  return disk == nullptr ? call() : disk->change_names(places, call);
}

// A simulated process's number must not lead to a real process, nor its host to the real one.
bool is_hidden(std::string_view path) {
  constexpr std::string_view kProcesses = "/proc/";
  return path == "/proc/sys/kernel/random/boot_id" || path == "/proc/loadavg" ||
         (path.starts_with(kProcesses) && path.size() > kProcesses.size() &&
          std::isdigit(path[kProcesses.size()]) != 0);
}

}  // namespace

extern "C" {

// Not every folder takes O_DIRECT.
int simulated_openat(int base, const char* path, int flags, mode_t mode) {
  if (is_hidden(path)) {
    return as_system_call(-ENOENT);
  }
  const auto call = [&] { return REAL(openat64)(base, path, flags & ~O_DIRECT, mode); };
  return (flags & O_CREAT) == 0 ? call() : change_names({{base, path}}, call);
}

int simulated_open(const char* path, int flags, mode_t mode) {
  return simulated_openat(AT_FDCWD, path, flags, mode);
}

int simulated_mkdirat(int base, const char* path, mode_t mode) {
  return change_names({{base, path}}, [&] { return REAL(mkdirat)(base, path, mode); });
}

int simulated_mkdir(const char* path, mode_t mode) {
  return simulated_mkdirat(AT_FDCWD, path, mode);
}

int simulated_linkat(int old_base, const char* old_path, int base, const char* path, int flags) {
  return change_names({{base, path}},
                      [&] { return REAL(linkat)(old_base, old_path, base, path, flags); });
}

int simulated_link(const char* old_path, const char* path) {
  return simulated_linkat(AT_FDCWD, old_path, AT_FDCWD, path, 0);
}

int simulated_renameat2(int old_base, const char* old_path, int base, const char* path,
                        unsigned flags) {
  return change_names({{old_base, old_path}, {base, path}},
                      [&] { return REAL(renameat2)(old_base, old_path, base, path, flags); });
}

int simulated_renameat(int old_base, const char* old_path, int base, const char* path) {
  return simulated_renameat2(old_base, old_path, base, path, 0);
}

int simulated_rename(const char* old_path, const char* path) {
  return simulated_renameat2(AT_FDCWD, old_path, AT_FDCWD, path, 0);
}

int simulated_unlinkat(int base, const char* path, int flags) {
  return change_names({{base, path}}, [&] { return REAL(unlinkat)(base, path, flags); });
}

int simulated_unlink(const char* path) {
  return simulated_unlinkat(AT_FDCWD, path, 0);
}

int simulated_rmdir(const char* path) {
  return simulated_unlinkat(AT_FDCWD, path, AT_REMOVEDIR);
}

int simulated_remove(const char* path) {
  return change_names({{AT_FDCWD, path}}, [&] { return REAL(remove)(path); });
}

}  // extern "C"

STAND_IN(open, simulated_open);
STAND_IN(open64, simulated_open);
STAND_IN(openat64, simulated_openat);
STAND_IN(mkdir, simulated_mkdir);
STAND_IN(mkdirat, simulated_mkdirat);
STAND_IN(link, simulated_link);
STAND_IN(linkat, simulated_linkat);
STAND_IN(rename, simulated_rename);
STAND_IN(renameat, simulated_renameat);
STAND_IN(renameat2, simulated_renameat2);
STAND_IN(unlink, simulated_unlink);
STAND_IN(unlinkat, simulated_unlinkat);
STAND_IN(rmdir, simulated_rmdir);
STAND_IN(remove, simulated_remove);

}  // namespace stokefs::simulation
