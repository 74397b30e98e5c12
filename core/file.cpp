#include "core/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <memory>

#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kMaxSmallFileBytes = 16 * kMiB;

Result<void> make_directory(const Path& path, mode_t mode) {
  std::error_code unknown;
  if (std::filesystem::is_directory(path, unknown)) {
    return {};
  }
  if (!std::filesystem::exists(path.parent_path(), unknown) && path.has_relative_path()) {
    TRY(make_directory(path.parent_path(), 0777));
  }
  if (mkdir(path.c_str(), mode) != 0) {
    const int cause = errno;
    if (!std::filesystem::is_directory(path, unknown)) {
      return os_error(cause, "cannot make the directory " + quote(path.native()));
    }
  }
  return sync_directory(path.parent_path());
}

}  // namespace

Fd::~Fd() {
  if (number_ >= 0) {
    close(number_);
  }
}

Result<void> checked(ssize_t result, std::string_view what, std::optional<std::string_view> name) {
  if (result >= 0) {
    return {};
  }
  const int cause = errno;
  return os_error(cause, std::string(what) + (name ? " " + quote(*name) : ""));
}

Result<Fd> open_file(const Path& path, int flags, mode_t mode) {
  Fd fd(open(path.c_str(), flags | O_CLOEXEC, mode));
  TRY(checked(fd.get(), "cannot open", path.native()));
  return fd;
}

Result<size_t> read_at(int fd, MutableBytes into, uint64_t offset) {
  size_t done = 0;
  while (done < into.size()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(fd, into.data() + done, into.size() - done, static_cast<off_t>(offset + done)));
    TRY(checked(count, "read failed"));
    if (count == 0) {
      break;
    }
    done += count;
  }
  return done;
}

Result<void> write_at(int fd, Bytes bytes, uint64_t offset) {
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    TRY(checked(count, "write failed"));
    bytes = bytes.subspan(count);
    offset += count;
  }
  return {};
}

Result<std::string> read_small_file(const Path& path) {
  const Fd fd = TRY(open_file(path, O_RDONLY));
  std::string content;
  std::array<char, 4096> piece{};
  while (content.size() <= kMaxSmallFileBytes) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd.get(), piece.data(), piece.size()));
    TRY(checked(count, "cannot read", path.native()));
    if (count == 0) {
      return content;
    }
    content.append(piece.data(), count);
  }
  return fail(Errc::invalid, "cannot read {}: it is too large", quote(path.native()));
}

Result<void> write_file_durably(const Path& path, std::string_view content) {
  const Path written = path.native() + ".new";
  unlink(written.c_str());  // A leftover could have a wider mode.
  const Fd fd = TRY(open_file(written, O_WRONLY | O_CREAT | O_EXCL));
  TRY(within(quote(written.native()), write_at(fd.get(), bytes_of(content), 0)));
  return commit_file(fd.get(), written, path);
}

Result<void> commit_file(int fd, const Path& written, const Path& final_name) {
  TRY(checked(fdatasync(fd), "cannot save", final_name.native()));
  TRY(checked(rename(written.c_str(), final_name.c_str()), "cannot save", final_name.native()));
  return sync_directory(absolute_path(final_name).parent_path());
}

Result<void> make_private_directory(const Path& path) {
  return make_directory(absolute_path(path), 0700);
}

Result<void> sync_directory(const Path& path) {
  const Fd fd = TRY(open_file(path, O_RDONLY | O_DIRECTORY));
  return checked(fsync(fd.get()), "cannot sync", path.native());
}

Result<void> visit_directory(int fd, const VisitName& visit) {
  const int own = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(own < 0 ? nullptr : fdopendir(own), closedir);
  if (!stream) {
    const Fd closer(own);
    return os_error(errno, "listing failed");
  }
  while (true) {
    errno = 0;
    const dirent* entry = readdir(stream.get());
    if (entry == nullptr) {
      return errno == 0 ? Result<void>() : os_error(errno, "listing failed");
    }
    if (const std::string_view name = entry->d_name; name != "." && name != "..") {
      TRY(visit(name, DTTOIF(entry->d_type)));
    }
  }
}

Result<std::vector<std::string>> list_directory(int fd) {
  std::vector<std::string> names;
  TRY(visit_directory(fd, [&](std::string_view name, mode_t) {
    names.emplace_back(name);
    return Result<void>();
  }));
  return names;
}

Result<std::vector<std::string>> list_directory(const Path& path) {
  const Fd fd = TRY(open_file(path, O_RDONLY | O_DIRECTORY));
  return within(quote(path.native()), list_directory(fd.get()));
}

Path absolute_path(const Path& path) {
  std::error_code unknown;
  const Path full = path.is_absolute() ? path : std::filesystem::current_path(unknown) / path;
  const Path normal = full.lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

uint64_t raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? limit.rlim_max : limit.rlim_cur;
}

}  // namespace stokefs
