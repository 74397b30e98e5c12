// How LMDB is recognised. Its processes coordinate through a shared mapping of a lock file, and
// nodes do not share a mapping's memory. Each process locks that file's first byte for as long as
// it has the database open: exclusively if it can, to set the file up, and then shared.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace stokefs::scratch {

template <class Lock>
bool is_on_first_byte(const Lock& lock) {
  return !lock.is_flock && lock.last == 0;
}

// The path of the data file, if that is a path which a lock file can have.
inline std::optional<std::string> lmdb_data_of(std::string_view path) {
  constexpr std::string_view kInFolder = "lock.mdb";
  constexpr std::string_view kBeside = "-lock";
  const std::string_view name = path.substr(path.rfind('/') + 1);
  if (name == kInFolder) {
    return std::string(path.substr(0, path.size() - name.size())) + "data.mdb";
  }
  if (name.ends_with(kBeside) && name != kBeside) {
    return std::string(path.substr(0, path.size() - kBeside.size()));
  }
  return std::nullopt;
}

}  // namespace stokefs::scratch
