#include "fs/observe/stats.h"

#include <fcntl.h>

#include "client/mount_table.h"
#include "core/text.h"

namespace stokefs {

Result<std::string> read_stats(const Path& point) {
  const Path resolved = resolve_mount_point(point);
  TRY(find_mount(resolved));
  const Fd root(open(resolved.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  StatsText text{};
  if (!root || ioctl(root.get(), kStatsIoctl, text.data()) != 0) {
    const int cause = errno;
    const Error error = os_error(cause, "cannot ask the mount at " + quote(resolved.native()));
    return means_dead_mount(cause)
               ? error.with_remedy("Its daemon has died. Mount again to repair it.")
               : error;
  }
  text.back() = '\0';
  return std::string(text.data());
}

}  // namespace stokefs
