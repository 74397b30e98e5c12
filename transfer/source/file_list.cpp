#include "transfer/source/file_list.h"

#include <algorithm>

#include "core/hash.h"
#include "core/text.h"
#include "transfer/source/list_reader.h"
#include "transfer/source/path.h"

namespace stokefs {
namespace {

constexpr size_t kFirstPaths = 1000;
constexpr size_t kTriedPaths = 20;  // Of those. Each may cost a request.
constexpr size_t kShownLineBytes = 300;

std::string_view without_dot(std::string_view path) {
  return path.substr(path.starts_with("./") ? 2 : 0);
}

Result<std::string> path_in_dataset(std::string_view line, std::span<const std::string> roots) {
  if (line.size() > ListReader::kCutLineBytes / 2) {
    return fail(Errc::invalid, "is longer than any path");
  }
  const std::string_view path = without_dot(line);
  if (!path.ends_with('/') && std::ranges::count(roots, path) > 0) {
    return clean_path(name_of(path));
  }
  for (const std::string_view root : roots) {
    if (root.ends_with('/') &&
        (path.starts_with(root) || path == root.substr(0, root.size() - 1))) {
      return clean_path(path.substr(std::min(path.size(), root.size())));
    }
  }
  if (line.starts_with('/')) {
    return fail(Errc::invalid, "is not within a source.\nWrite paths from the source's top.");
  }
  return clean_path(line);
}

}  // namespace

Result<FileList> FileList::read(const std::string& file, bool is_nul_separated,
                                std::span<const std::string> roots, const MayExist& may_exist) {
  FileList list;
  ListReader reader(is_nul_separated, [&](std::string_view line, size_t number) -> Result<void> {
    TRY(list.add(line, number, roots));
    if (list.size() != kFirstPaths) {
      return {};
    }
    for (size_t i = 0; i < kFirstPaths; i += kFirstPaths / kTriedPaths) {
      if (may_exist(list.at(i))) {
        return {};
      }
    }
    return fail(Errc::invalid, "no source has any of a sample of its first {} paths, such as {}",
                kFirstPaths, quote(list.at(0).substr(0, kShownLineBytes)));
  });
  const std::string context = "cannot use the list " + quote(file);
  TRY(within(context, reader.read(file)));
  TRY(within(context, list.sort()));
  return list;
}

Result<FileList> FileList::parse(std::string_view text, bool is_nul_separated,
                                 std::span<const std::string> roots) {
  FileList list;
  ListReader reader(is_nul_separated, [&](std::string_view line, size_t number) {
    return list.add(line, number, roots);
  });
  TRY(reader.add(text));
  TRY(reader.finish());
  TRY(list.sort());
  return list;
}

Result<void> FileList::add(std::string_view line, size_t number,
                           std::span<const std::string> roots) {
  const auto path = path_in_dataset(line, roots);
  if (!path) {
    return fail(Errc::invalid, "line {}, {}, {}", number, quote(line.substr(0, kShownLineBytes)),
                path.error().message);
  }
  starts_.push_back(text_.size());
  text_.append(*path).push_back('\0');
  return {};
}

Result<void> FileList::sort() {
  if (starts_.empty()) {
    return fail(Errc::invalid, "it names nothing");
  }
  const auto path_at = [this](size_t start) { return std::string_view(&text_[start]); };
  std::ranges::sort(starts_, {}, path_at);
  starts_.erase(std::ranges::unique(starts_, {}, path_at).begin(), starts_.end());
  spells_out_folders_ =
      std::ranges::any_of(starts_, [&](size_t each) { return has_below(path_at(each)); });
  return {};
}

size_t FileList::lower_bound(std::string_view path) const {
  return std::ranges::lower_bound(
             starts_, path, {}, [this](size_t start) { return std::string_view(&text_[start]); }) -
         starts_.begin();
}

std::optional<size_t> FileList::find(std::string_view path) const {
  const size_t number = lower_bound(path);
  return number < size() && at(number) == path ? std::optional(number) : std::nullopt;
}

bool FileList::covers(std::string_view path) const {
  while (!find(path)) {
    if (path.empty() || spells_out_folders_) {
      return false;
    }
    path = folder_of(path);
    path.remove_suffix(path.empty() ? 0 : 1);
  }
  return true;
}

bool FileList::has_below(std::string_view folder) const {
  if (folder.empty()) {
    return !at(size() - 1).empty();
  }
  const std::string prefix = std::string(folder) + '/';
  const size_t number = lower_bound(prefix);
  return number < size() && at(number).starts_with(prefix);
}

bool FileList::is_all_within(std::string_view folder) const {
  const std::string prefix = std::string(folder) + '/';
  return std::ranges::all_of(starts_, [&](size_t start) {
    const std::string_view path = &text_[start];
    return path == folder || path.starts_with(prefix);
  });
}

Id FileList::digest() const {
  Hasher hasher;
  for (size_t number = 0; number < size(); ++number) {
    hasher.add(at(number));
  }
  return hasher.result();
}

}  // namespace stokefs
