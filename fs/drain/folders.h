// Steps on a local tree that follow no symbolic link, since a volume's users choose where those
// lead. All of it blocks.
#pragma once

#include <set>

#include "core/file.h"

namespace stokefs::drain {

// Of a name that gets a suffix.
constexpr size_t kMaxStemBytes = 200;

// A folder's, for the moment in which another takes its place.
constexpr std::string_view kAsideSuffix = ".stokefs-replaced";

// For what must make way, and may not be deleted.
std::string name_when_replaced(std::string_view name);

// Errc::not_found also if something else is in the way.
Result<Fd> open_folder(int root, std::string_view path);

// Makes what is missing, durably, in place of any file or link.
Result<Fd> make_folder(int root, std::string_view path);

// Succeeds if it is not there.
Result<void> remove_tree(int folder, const std::string& name);

// Gives `to` links to all that `from` has and it lacks, but for the paths that are `dropped`.
// `path` is that of `from`.
Result<void> carry_over(int from, int to, const std::string& path,
                        const std::set<std::string>& dropped);

// For a system call's result.
inline Result<void> checked(int result, std::string_view what) {
  return result < 0 ? os_error(errno, what) : Result<void>();
}

}  // namespace stokefs::drain
