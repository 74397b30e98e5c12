#include "transfer/drain/folders.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "core/text.h"
#include "transfer/drain/entry.h"
#include "transfer/source/path.h"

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

Result<Fd> make_folder(int root, std::string_view path) {
  Fd folder = TRY(enter(root, "."));
  for (const std::string_view each : split(path, '/')) {
    const std::string name(each);
    auto inner = enter(folder.get(), name);
    if (is_missing(inner)) {
      std::ignore = renameat(folder.get(), name.c_str(), folder.get(),
                             path_when_replaced(name, Id::random().low).c_str());
      TRY(checked(mkdirat(folder.get(), name.c_str(), ACCESSPERMS), "cannot make a folder"));
      TRY(checked(fsync(folder.get()), "cannot sync a folder"));
      inner = enter(folder.get(), name);
    }
    folder = TRY(std::move(inner));
  }
  return folder;
}

Result<void> make_folder_like(const struct stat& model, int folder, const std::string& name) {
  if (mkdirat(folder, name.c_str(), (model.st_mode & ALLPERMS) | S_IRWXU) != 0) {
    return errno == EEXIST ? Result<void>() : os_error(errno, "cannot make a folder");
  }
  std::ignore = fchownat(folder, name.c_str(), model.st_uid, model.st_gid, AT_SYMLINK_NOFOLLOW);
  return {};
}

// It gets its name once it is whole.
Result<void> copy_file(int from, const std::string& name, int to, const std::string& new_name) {
  const auto in = [](int folder) { return Path(fmt::format("/proc/self/fd/{}", folder)); };
  const std::string partial = path_when_replaced(new_name, Id::random().low);
  std::error_code problem;
  std::filesystem::copy(in(from) / name, in(to) / partial,
                        std::filesystem::copy_options::copy_symlinks, problem);
  if (problem) {
    unlinkat(to, partial.c_str(), 0);
    return os_error(problem.value(), "cannot keep the old " + quote(name));
  }
  if (const auto copy = open_file(in(to) / partial, O_RDONLY | O_NOFOLLOW)) {
    TRY(checked(fsync(copy->get()), "cannot sync a file"));
  }
  return checked(renameat(to, partial.c_str(), to, new_name.c_str()), "cannot keep the old", name);
}

// An earlier try may have carried over another file of that name.
Result<void> carry_file(int from, int to, const std::string& name) {
  const auto file = TRY(status_of(from, name));
  const auto there = TRY(status_of(to, name));
  const bool is_taken = file && there && file->st_ino != there->st_ino;
  return duplicate(from, name, to, is_taken ? path_when_replaced(name, file->st_ino) : name);
}

Result<void> carry_one(int from, int to, const std::string& name, const std::string& path,
                       const std::set<std::string>& dropped) {
  auto old_folder = enter(from, name);
  if (is_missing(old_folder)) {
    return dropped.contains(path) ? Result<void>() : carry_file(from, to, name);
  }
  const Fd inner = TRY(std::move(old_folder));
  const auto there = TRY(status_of(to, name));
  const bool is_taken = there && !S_ISDIR(there->st_mode);
  const std::string new_name = is_taken ? path_when_replaced(name, 0) : name;
  TRY(duplicate(from, name, to, new_name));
  TRY(carry_over(inner.get(), TRY(enter(to, new_name)).get(), path, dropped));
  if (is_taken || (!there && dropped.contains(path))) {
    unlinkat(to, new_name.c_str(), AT_REMOVEDIR);  // If it is empty.
  }
  return {};
}

}  // namespace

Result<Fd> open_folder(int root, std::string_view path) {
  Fd folder = TRY(enter(root, "."));
  for (const std::string_view name : split(path, '/')) {
    folder = TRY(enter(folder.get(), std::string(name)));
  }
  return folder;
}

Result<std::optional<Fd>> find_folder(int root, std::string_view path) {
  Result<Fd> folder = open_folder(root, path);
  if (is_missing(folder)) {
    return {std::nullopt};
  }
  return {TRY(std::move(folder))};
}

Result<std::optional<struct stat>> status_of(int folder, const std::string& name) {
  struct stat status{};
  if (fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) {
    return {status};
  }
  if (const int cause = errno; cause != ENOENT && cause != ENOTDIR) {
    return os_error(cause, "cannot look at " + quote(name));
  }
  return {std::nullopt};
}

Result<scratch::Time> mtime_of(int folder) {
  struct stat status{};
  TRY(checked(fstat(folder, &status), "cannot look at a folder"));
  return scratch::Time(status.st_mtim.tv_sec, static_cast<uint32_t>(status.st_mtim.tv_nsec));
}

Result<int> FolderCursor::enter(std::string_view path) {
  if (!folder_ || path != path_) {
    TRY(settle());
    folder_ = TRY(open_folder(root_, path));
    path_ = path;
  }
  return folder_.get();
}

Result<int> FolderCursor::make(std::string_view path) {
  if (!folder_ || path != path_) {
    TRY(settle());
    folder_ = TRY(make_folder(root_, path));
    path_ = path;
  }
  return folder_.get();
}

Result<void> FolderCursor::settle() {
  const Fd folder = std::exchange(folder_, Fd());
  if (folder && syncing_ == Syncing::yes) {
    return checked(fsync(folder.get()), "cannot sync a folder");
  }
  return {};
}

// A link may be refused, as for another user's file.
Result<void> duplicate(int from, const std::string& name, int to, const std::string& new_name) {
  const auto status = TRY(status_of(from, name));
  if (!status || TRY(status_of(to, new_name))) {
    return {};
  }
  if (S_ISDIR(status->st_mode)) {
    return make_folder_like(*status, to, new_name);
  }
  if (linkat(from, name.c_str(), to, new_name.c_str(), 0) == 0) {
    return {};
  }
  return copy_file(from, name, to, new_name);
}

Result<void> check_movable(int folder, const std::string& name, int other) {
  const auto here = TRY(status_of(folder, "."));
  const auto there = TRY(status_of(other, "."));
  if (here && there && here->st_dev != there->st_dev) {
    return os_error(EXDEV, "its folder is on another file system than the target's top");
  }
  TRY(checked(faccessat(folder, ".", W_OK, AT_EACCESS), "its folder cannot be changed"));
  const auto status = TRY(status_of(folder, name));
  if (status && (S_ISDIR(status->st_mode) || S_ISREG(status->st_mode)) &&
      faccessat(folder, name.c_str(), W_OK, AT_EACCESS) != 0) {
    // A file's mode does not keep it in its place, but being immutable does.
    if (const int cause = errno; cause == EPERM || S_ISDIR(status->st_mode)) {
      return os_error(cause, "it cannot be replaced");
    }
  }
  return {};
}

Result<void> remove_tree(int folder, const std::string& name) {
  const auto inner = enter(folder, name);
  if (!inner && !is_missing(inner)) {
    return inner.error();
  }
  if (inner) {
    fchmod(inner->get(), S_IRWXU);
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
