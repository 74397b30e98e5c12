#include "core/ageing.h"

#include <fcntl.h>
#include <sys/file.h>

namespace stokefs {

void exempt_from_ageing(const Path& file) {
  if (struct stat status{}; stat(file.c_str(), &status) == 0) {
    exempt_from_ageing(file, status);
  }
}

void exempt_from_ageing(const Path& file, const struct stat& status) {
  if (S_ISREG(status.st_mode) && (status.st_mode & S_ISVTX) == 0) {
    chmod(file.c_str(), (status.st_mode & ALLPERMS) | S_ISVTX);
  }
}

Fd hold_against_ageing(const Path& directory) {
  Fd fd(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  flock(fd.get(), LOCK_SH | LOCK_NB);
  return fd;
}

}  // namespace stokefs
