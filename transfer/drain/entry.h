// Entries say what a target has at a path. They are the record's, and the volume's mirrors.
#pragma once

#include "meta/protocol/volume_protocol.h"
#include "transfer/source/source.h"

namespace stokefs::drain {

using Entry = scratch::MirrorData;
using Entries = std::map<std::string, Entry, std::less<>>;  // By path.
using scratch::Presence;

// On S3 a symbolic link is an object whose key ends so.
constexpr std::string_view kLinkSuffix = ".stokefs-link";

// Without its extended attributes and its holes.
Entry entry_of(const Id& volume, std::string path, const scratch::InodeData& inode);

// A change of extended attributes shows in the ctime.
bool has_same_attributes(const Entry& one, const Entry& other);
bool has_same_access(const Entry& one, const Entry& other);

// Regular files and symbolic links. Special files are in the record alone.
inline bool is_object(uint32_t mode) {
  return S_ISREG(mode) || S_ISLNK(mode);
}

inline std::string object_key(std::string_view path, uint32_t mode) {
  return std::string(path).append(S_ISLNK(mode) ? kLinkSuffix : "");
}

// Of its size, and its time or its ETag. Always odd.
uint64_t fingerprint_of(const Found& found);

// A mirror of format 4 has neither size nor times.
inline bool is_of_format_4(const Entry& entry) {
  return entry.fingerprint == 0 && entry.ctime == scratch::Time();
}

// Whether nobody has replaced or changed what was drained.
bool is_as_drained(const Entry& entry, const Found& found);

// For what must make way and may not be deleted. The identity tells it from others that have had
// its path, and is the same for each try.
std::string path_when_replaced(std::string_view path, uint64_t identity);
bool is_within_replaced(std::string_view path);

// Empty for a name at the top.
std::string_view parent_of(std::string_view path);
bool is_at_or_beneath(std::string_view path, std::string_view top);

}  // namespace stokefs::drain
