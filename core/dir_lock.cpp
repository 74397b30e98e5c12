#include "core/dir_lock.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "core/text.h"

namespace stokefs {
namespace {

constexpr const char* kLockName = "lock";
constexpr struct flock kWholeFile{.l_type = F_WRLCK, .l_whence = SEEK_SET};

}  // namespace

Result<Fd> lock_directory(const Path& directory) {
  TRY(make_private_directory(directory));
  Fd fd = TRY(open_file(directory / kLockName, O_RDWR | O_CREAT));
  if (fcntl(fd.get(), F_SETLK, &kWholeFile) == 0) {
    return fd;
  }
  if (const int cause = errno; cause != EAGAIN && cause != EACCES) {
    return os_error(cause, "cannot lock " + quote(directory.native()));
  }
  return fail(Errc::conflict,
              "{} is in use by another stokefs daemon (process {}).\n"
              "Stop that one, or give this one its own --dir.",
              quote(directory.native()), directory_holder(directory).value_or(0));
}

Result<void> check_still_locked(const Fd& lock, const Path& directory) {
  struct stat status{};
  if (fstat(lock.get(), &status) == 0 && status.st_nlink == 0) {
    return fail(Errc::not_found, "stopping, since {} has been deleted",
                quote((directory / kLockName).native()));
  }
  return {};
}

std::optional<pid_t> directory_holder(const Path& directory) {
  const auto fd = open_file(directory / kLockName, O_RDONLY);
  struct flock lock = kWholeFile;
  if (!fd || fcntl(fd->get(), F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) {
    return std::nullopt;
  }
  return std::max(lock.l_pid, 0);
}

}  // namespace stokefs
