#include "transfer/drain/entry.h"

#include <algorithm>

#include "core/hash.h"
#include "core/text.h"
#include "transfer/source/path.h"

namespace stokefs::drain {
namespace {

constexpr size_t kMaxStemBytes = 200;
constexpr std::string_view kReplacedInfix = ".replaced-";
constexpr size_t kReplacedDigits = 8;

}  // namespace

Entry entry_of(const Id& volume, std::string path, const scratch::InodeData& inode) {
  return {.path = std::move(path),
          .inode = inode.number,
          .version = inode.version,
          .mode = inode.mode,
          .content = scratch::content_of(volume, inode),
          .size = inode.size,
          .uid = inode.uid,
          .gid = inode.gid,
          .device = inode.device,
          .atime = inode.atime,
          .mtime = inode.mtime,
          .ctime = inode.ctime,
          .target = inode.target};
}

bool has_same_access(const Entry& one, const Entry& other) {
  return one.mode == other.mode && one.uid == other.uid && one.gid == other.gid;
}

bool has_same_attributes(const Entry& one, const Entry& other) {
  return has_same_access(one, other) && one.atime == other.atime && one.mtime == other.mtime &&
         one.ctime == other.ctime;
}

uint64_t fingerprint_of(const Found& found) {
  Hasher hasher;
  hasher.add(found.facts.size);
  if (found.facts.is(Facts::object)) {
    hasher.add(std::string_view(found.extra).substr(0, found.extra.find('\0')));
  } else {
    hasher.add(found.facts.mtime_s).add(found.facts.mtime_ns);
  }
  return hasher.result().low | 1U;
}

bool is_as_drained(const Entry& entry, const Found& found) {
  if ((entry.mode & S_IFMT) != (found.facts.mode & S_IFMT)) {
    return false;
  }
  if (entry.fingerprint != 0) {
    // A copy of a directory, as by tar, may keep only the seconds.
    return entry.fingerprint == fingerprint_of(found) ||
           (!found.facts.is(Facts::object) && found.facts.mtime_ns == 0 &&
            found.facts.mtime_s == entry.mtime.s() && found.facts.size == entry.size);
  }
  return !S_ISREG(entry.mode) || is_of_format_4(entry) || entry.size == found.facts.size;
}

std::string path_when_replaced(std::string_view path, uint64_t identity) {
  return fmt::format("{}{}{}{}", folder_of(path), name_of(path).substr(0, kMaxStemBytes),
                     kReplacedInfix,
                     Hasher().add(path).add(identity).result().hex().substr(0, kReplacedDigits));
}

bool is_within_replaced(std::string_view path) {
  return std::ranges::any_of(split(path, '/'), [](std::string_view name) {
    const size_t stem = minus_or_zero(name.size(), kReplacedDigits);
    return name.substr(0, stem).ends_with(kReplacedInfix) &&
           parse_number<uint32_t>(name.substr(stem), 16).has_value();
  });
}

std::string_view parent_of(std::string_view path) {
  return path.substr(0, minus_or_zero(folder_of(path).size(), 1));
}

bool is_at_or_beneath(std::string_view path, std::string_view top) {
  return top.empty() ||
         (path.starts_with(top) && (path.size() == top.size() || path[top.size()] == '/'));
}

}  // namespace stokefs::drain
