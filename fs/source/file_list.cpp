#include "fs/source/file_list.h"

#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/file.h"
#include "core/hash.h"
#include "core/text.h"
#include "fs/source/path.h"

namespace stokefs {
namespace {

Result<std::string> read_to_end(int fd) {
  std::string text;
  std::array<char, 64 * kKiB> piece{};
  for (ssize_t count = 1; count != 0;) {
    count = ::read(fd, piece.data(), piece.size());
    if (count < 0 && errno != EINTR) {
      return os_error(errno, "reading failed");
    }
    text.append(piece.data(), std::max<ssize_t>(count, 0));
  }
  return text;
}

// As PowerShell saves text.
Result<std::string> from_utf16(std::string text) {
  std::string converted(2 * text.size(), '\0');
  char* in = text.data();
  char* out = converted.data();
  size_t in_left = text.size();
  size_t out_left = converted.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) != -1) {
    iconv(converter, &in, &in_left, &out, &out_left);
    iconv_close(converter);
  }
  if (in_left > 0) {
    return fail(Errc::invalid,
                "it begins as UTF-16 does, and cannot be read so.\nSave it as UTF-8.");
  }
  converted.resize(converted.size() - out_left);
  return converted;
}

// Visits each line that is not blank, with its number.
template <class Visit>
Result<void> visit_lines(std::string_view text, bool is_nul_separated, const Visit& visit) {
  const char end =
      is_nul_separated ? '\0' : (text.find('\n') == std::string_view::npos ? '\r' : '\n');
  for (size_t number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find(end));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (!is_nul_separated) {
      line = without_byte_order_mark(line.substr(0, line.find_last_not_of('\r') + 1));
    }
    if (line.find_first_not_of(is_nul_separated ? "" : " \t") != std::string_view::npos) {
      TRY(visit(line, number));
    }
  }
  return {};
}

std::string_view without_dot(std::string_view path) {
  return path.substr(path.starts_with("./") ? 2 : 0);
}

Result<std::string> path_in_dataset(std::string_view line, std::span<const std::string> roots) {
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
                                std::span<const std::string> roots) {
  const Fd fd = file == "-" ? Fd() : TRY(open_file(file, O_RDONLY));
  const auto text = read_to_end(fd ? fd.get() : STDIN_FILENO);
  auto list = text ? parse(*text, is_nul_separated, roots) : text.error();
  if (!list) {
    return list.error().within("cannot use the list " + quote(file));
  }
  return list;
}

Result<FileList> FileList::parse(std::string_view text, bool is_nul_separated,
                                 std::span<const std::string> roots) {
  std::string converted;
  if (!is_nul_separated && (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))) {
    text = converted = TRY(from_utf16(std::string(text)));
  }
  if (!is_nul_separated && text.find('\0') != std::string_view::npos) {
    return fail(Errc::invalid, "it has zero bytes.\nIf they separate its paths, add -0.");
  }
  if (is_nul_separated && text.ends_with('\n') && text.find('\0') == std::string_view::npos) {
    return fail(Errc::invalid,
                "it has no zero byte.\nIf newlines separate its paths, leave out -0.");
  }
  FileList list;
  TRY(visit_lines(is_nul_separated ? without_byte_order_mark(text) : text, is_nul_separated,
                  [&](std::string_view line, size_t number) -> Result<void> {
                    const auto path = path_in_dataset(line, roots);
                    if (!path) {
                      return fail(Errc::invalid, "line {}, {}, {}", number, quote(line),
                                  path.error().message);
                    }
                    list.starts_.push_back(list.text_.size());
                    list.text_.append(*path).push_back('\0');
                    return {};
                  }));
  if (list.starts_.empty()) {
    return fail(Errc::invalid, "it names nothing");
  }
  const auto path_at = [&](size_t start) { return std::string_view(&list.text_[start]); };
  std::ranges::sort(list.starts_, {}, path_at);
  list.starts_.erase(std::ranges::unique(list.starts_, {}, path_at).begin(), list.starts_.end());
  list.spells_out_folders_ =
      std::ranges::any_of(list.starts_, [&](size_t each) { return list.has_below(path_at(each)); });
  return list;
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
