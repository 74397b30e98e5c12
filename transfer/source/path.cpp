#include "transfer/source/path.h"

#include <algorithm>
#include <filesystem>

#include "core/text.h"
#include "meta/protocol/segment.h"

namespace stokefs {

Result<std::string> clean_path(std::string_view raw) {
  std::string path;
  for (const std::string_view name : split(raw, '/')) {
    if (name == "..") {
      return fail(Errc::invalid, "has a \"..\", and could leave the tree");
    }
    if (name.find('\0') != std::string_view::npos) {
      return fail(Errc::invalid, "has a zero byte in its name");
    }
    if (name != ".") {
      path.append(path.empty() ? "" : "/").append(name);
    }
  }
  return path;
}

Result<void> check_path_limits(std::string_view path) {
  if (std::cmp_greater_equal(std::ranges::count(path, '/'), kMaxPathDepth)) {
    return fail(Errc::invalid, "is nested deeper than the limit of {} levels", kMaxPathDepth);
  }
  if (path.size() > kMaxPathBytes) {
    return fail(Errc::invalid, "has a path longer than the limit of {} bytes", kMaxPathBytes);
  }
  if (path.size() > kMaxNameBytes && std::ranges::any_of(split(path, '/'), [](auto name) {
        return name.size() > kMaxNameBytes;
      })) {
    return fail(Errc::invalid, "has a name longer than the limit of {} bytes", kMaxNameBytes);
  }
  return {};
}

bool leaves_tree(std::string_view target, size_t depth) {
  for (const std::string_view step : split(target, '/')) {
    if (step == "..") {
      if (depth-- == 0) {
        return true;
      }
    } else if (step != ".") {
      ++depth;
    }
  }
  return target.starts_with('/');
}

std::optional<std::string> path_of_target(std::string_view link, std::string_view target) {
  if (leaves_tree(target, std::ranges::count(link, '/'))) {
    return std::nullopt;
  }
  const std::filesystem::path folder = std::filesystem::path("/") / folder_of(link);
  const std::string path = (folder / target / "").lexically_normal().parent_path();
  return path.substr(1);
}

std::string_view archive_stem(std::string_view path) {
  const std::string name = lower_case(name_of(path));
  for (const std::string_view suffix :
       {".tar", ".tar.gz", ".tgz", ".tar.zst", ".tzst", ".tar.xz", ".txz", ".tar.bz2", ".tbz2",
        ".tbz", ".tar.lzma", ".tar.lz", ".tar.lz4", ".tar.z", ".zip", ".7z"}) {
    // macOS keeps the attributes of a file under its name with "._" in front.
    if (name.ends_with(suffix) && !name.starts_with("._") &&
        name.find_first_not_of('.') < name.size() - suffix.size()) {
      return path.substr(0, path.size() - suffix.size());
    }
  }
  return {};
}

}  // namespace stokefs
