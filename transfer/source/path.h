// Paths within a dataset: names between single slashes, with none at either end.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/result.h"

namespace stokefs {

// For names from archives and S3, which no file system has limited.
constexpr size_t kMaxPathBytes = 4095;
constexpr size_t kMaxPathDepth = 256;

// Drops "." and empty names. Errors read on from the path: "has a ..., which ...".
Result<std::string> clean_path(std::string_view raw);
Result<void> check_path_limits(std::string_view path);

inline std::string joined(std::string_view folder, std::string_view rest) {
  return std::string(folder).append(folder.empty() || rest.empty() ? "" : "/").append(rest);
}

// The folder keeps its final slash, and is empty for the root.
inline std::string_view folder_of(std::string_view path) {
  return path.substr(0, path.rfind('/') + 1);
}
inline std::string_view name_of(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

// Whether a link in a directory `depth` levels below the root points out of the tree.
bool leaves_tree(std::string_view target, size_t depth);

// Going by the names alone; none if it is out of the tree.
std::optional<std::string> path_of_target(std::string_view link, std::string_view target);

// If the name is an archive's, the path without its ".tar.gz" or the like. Else empty.
std::string_view archive_stem(std::string_view path);

}  // namespace stokefs
