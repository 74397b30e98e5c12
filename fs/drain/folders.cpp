#include "fs/drain/folders.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/id.h"
#include "core/text.h"
#include "fs/source/path.h"

namespace stokefs::drain {
namespace {

Result<Fd> enter(int folder, const std::string& name) {
  Fd inner(openat(folder, name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (const int cause = errno; !inner) {
    return os_error(cause == ENOTDIR || cause == ELOOP ? ENOENT : cause,
                    "cannot open the folder " + quote(name));
  }
  return inner;
}

bool is_missing(const Result<Fd>& folder) {
  return !folder && folder.error().code == Errc::not_found;
}

// A link may be refused, as for another user's file.
Result<void> carry_file(int from, int to, const std::string& name) {
  if (linkat(from, name.c_str(), to, name.c_str(), 0) == 0 || errno == EEXIST) {
    return {};
  }
  const auto in = [&](int folder) { return Path(fmt::format("/proc/self/fd/{}", folder)) / name; };
  std::error_code problem;
  std::filesystem::copy(in(from), in(to), std::filesystem::copy_options::copy_symlinks, problem);
  if (problem) {
    return os_error(problem.value(), "cannot keep the old folder's " + quote(name));
  }
  const auto copy = open_file(in(to), O_RDONLY | O_NOFOLLOW);
  return copy ? checked(fsync(copy->get()), "cannot sync a file") : Result<void>();
}

Result<void> carry_one(int from, int to, const std::string& name, const std::string& path,
                       const std::set<std::string>& dropped) {
  const auto old_folder = enter(from, name);
  if (is_missing(old_folder)) {
    return dropped.contains(path) ? Result<void>() : carry_file(from, to, name);
  }
  if (!old_folder) {
    return old_folder.error();
  }
  struct stat status{};
  const bool is_taken =
      fstatat(to, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISDIR(status.st_mode);
  const std::string new_name = is_taken ? name_when_replaced(name) : name;
  TRY(checked(fstat(old_folder->get(), &status), "cannot read a folder"));
  const bool is_made = mkdirat(to, new_name.c_str(), (status.st_mode & ALLPERMS) | S_IRWXU) == 0;
  TRY(is_made || errno == EEXIST ? Result<void>() : os_error(errno, "cannot make a folder"));
  TRY(carry_over(old_folder->get(), TRY(enter(to, new_name)).get(), path, dropped));
  if (is_made && (is_taken || dropped.contains(path))) {
    unlinkat(to, new_name.c_str(), AT_REMOVEDIR);  // If it is empty.
  }
  return {};
}

}  // namespace

std::string name_when_replaced(std::string_view name) {
  return fmt::format("{}.replaced-{}", name.substr(0, kMaxStemBytes),
                     Id::random().hex().substr(0, 8));
}

Result<Fd> open_folder(int root, std::string_view path) {
  Fd folder = TRY(enter(root, "."));
  for (const std::string_view name : split(path, '/')) {
    folder = TRY(enter(folder.get(), std::string(name)));
  }
  return folder;
}

Result<Fd> make_folder(int root, std::string_view path) {
  Fd folder = TRY(enter(root, "."));
  for (const std::string_view each : split(path, '/')) {
    const std::string name(each);
    auto inner = enter(folder.get(), name);
    if (is_missing(inner)) {
      unlinkat(folder.get(), name.c_str(), 0);
      TRY(checked(mkdirat(folder.get(), name.c_str(), ACCESSPERMS), "cannot make a folder"));
      TRY(checked(fsync(folder.get()), "cannot sync a folder"));
      inner = enter(folder.get(), name);
    }
    folder = TRY(std::move(inner));
  }
  return folder;
}

Result<void> remove_tree(int folder, const std::string& name) {
  const auto inner = enter(folder, name);
  if (!inner && !is_missing(inner)) {
    return inner.error();
  }
  if (inner) {
    for (const std::string& each : TRY(list_directory(inner->get()))) {
      TRY(remove_tree(inner->get(), each));
    }
  }
  const bool is_gone =
      unlinkat(folder, name.c_str(), inner ? AT_REMOVEDIR : 0) == 0 || errno == ENOENT;
  return is_gone ? Result<void>() : os_error(errno, "cannot clear away unfinished work");
}

Result<void> carry_over(int from, int to, const std::string& path,
                        const std::set<std::string>& dropped) {
  for (const std::string& name : TRY(list_directory(from))) {
    TRY(carry_one(from, to, name, joined(path, name), dropped));
  }
  return checked(fsync(to), "cannot sync a folder");
}

}  // namespace stokefs::drain
