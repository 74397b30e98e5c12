// Whose answers the library may act on. A mount tells it where to connect with its key, and any
// user's program can answer as a mount.
#pragma once

#include <sys/sysmacros.h>

#include <algorithm>

#include "core/text.h"

namespace stokefs::intercept {

// Without allow_other, the kernel lets only a mount's owner reach it.
inline bool is_trusted_mount(std::string_view mountinfo, uint64_t device, uid_t user) {
  const std::string number = fmt::format("{}:{}", major(device), minor(device));
  for (const std::string_view line : split(mountinfo, '\n')) {
    const auto fields = split(line, ' ');
    if (fields.size() > 3 && fields[2] == number) {
      const auto has = [options = split(fields.back(), ',')](std::string_view option) {
        return std::ranges::find(options, option) != options.end();
      };
      return fields[fields.size() - 3] == "fuse.stokefs" &&
             (!has("allow_other") || has("user_id=0") || has(fmt::format("user_id={}", user)));
    }
  }
  return false;
}

}  // namespace stokefs::intercept
