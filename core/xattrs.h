// The extended attributes that datasets and volumes keep: the user's own, and POSIX ACLs.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/bytes.h"

namespace stokefs {

constexpr const char* kAccessAcl = "system.posix_acl_access";
constexpr const char* kDefaultAcl = "system.posix_acl_default";
constexpr size_t kMaxXattrBytes = 64 * kKiB;  // For a file's names and values together.

inline bool is_acl_name(std::string_view name) {
  return name == kAccessAcl || name == kDefaultAcl;
}
inline bool is_kept_xattr(std::string_view name) {
  return name.starts_with("user.") || is_acl_name(name);
}

using Xattrs = std::map<std::string, std::string, std::less<>>;

// As docs/formats.md has it. None are packed as nothing.
std::string pack_xattrs(const Xattrs& xattrs);

// It stops at what is malformed.
Xattrs unpack_xattrs(std::string_view packed);

}  // namespace stokefs
