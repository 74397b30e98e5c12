#include "transfer/source/file_xattrs.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#include "core/file.h"
#include "core/text.h"
#include "core/xattrs.h"

namespace stokefs {

Result<std::string> read_xattrs(const std::string& path) {
  const ssize_t wanted = listxattr(path.c_str(), nullptr, 0);
  if (wanted == 0 || (wanted < 0 && errno == EOPNOTSUPP)) {
    return std::string();
  }
  thread_local std::string names(XATTR_LIST_MAX, '\0');
  thread_local std::string value(XATTR_SIZE_MAX, '\0');
  const ssize_t listed = listxattr(path.c_str(), names.data(), names.size());
  TRY(checked(listed, "listing its extended attributes failed"));
  Xattrs xattrs;
  for (const std::string_view name : split({names.data(), static_cast<size_t>(listed)}, '\0')) {
    if (!is_kept_xattr(name)) {
      continue;
    }
    const std::string ended(name);
    const ssize_t length = getxattr(path.c_str(), ended.c_str(), value.data(), value.size());
    if (length >= 0) {
      xattrs[ended] = value.substr(0, length);
    } else if (const int cause = errno; cause != ENODATA) {
      return os_error(cause, "reading its attribute " + quote(name) + " failed");
    }
  }
  return pack_xattrs(xattrs);
}

}  // namespace stokefs
