#include "transfer/get/copy_out.h"

#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <ranges>

#include "core/acl.h"
#include "core/text.h"
#include "core/xattrs.h"

namespace stokefs {
namespace {

struct Attributes {
  uid_t uid = 0;
  gid_t gid = 0;
  mode_t mode = 0;
  timespec mtime{};
  std::string xattrs;
};

Attributes attributes_of(const Node& node) {
  return {.uid = node.owner().uid(),
          .gid = node.owner().gid(),
          .mode = node.entry().mode(),
          .mtime = {.tv_sec = node.entry().mtime_s(), .tv_nsec = node.entry().mtime_ns()},
          .xattrs = std::string(node.xattrs())};
}

class Copier {
 public:
  Copier(const Path& destination, Progress& progress)
      : progress_(progress),
        destination_(absolute_path(destination)),
        wants_folder_(!destination.has_filename()) {}

  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;

  ~Copier() {
    if (!hidden_name_.empty()) {
      unlinkat(base_.get(), hidden_name_.c_str(), 0);
    }
  }

  Result<void> take(const TreePiece& piece) {
    TRY(put(piece));
    if (is_file(piece.node.entry()) && piece.is_last()) {
      ++copied_.files;
      copied_.bytes += piece.node.entry().size();
    }
    return {};
  }

  // Directories get their modes and times once nothing more is put in them.
  Result<Copied> finish() {
    for (const auto& [name, attributes] : std::views::reverse(directories_)) {
      TRY(apply(name, attributes));
    }
    TRY(made(syncfs(base_.get()), "."));
    return copied_;
  }

  [[nodiscard]] bool has_begun() const { return copied_.files > 0 || !directories_.empty(); }
  [[nodiscard]] uint64_t files() const { return copied_.files; }

 private:
  Result<void> put(const TreePiece& piece) {
    if (!base_) {
      TRY(open_base(piece.node));
    }
    const std::string name = piece.path.empty() ? top_name_ : piece.path;
    if (!piece.data) {
      return piece.data.error().within(quote(name) + " cannot be read");
    }
    const wire::Entry& entry = piece.node.entry();
    if (!piece.same_as.empty()) {
      return made(linkat(base_.get(), piece.same_as.c_str(), base_.get(), name.c_str(), 0), name);
    }
    if (is_file(entry)) {
      return write(name, piece);
    }
    if (is_link(entry)) {
      const std::string target(piece.node.link_target());
      TRY(made(symlinkat(target.c_str(), base_.get(), name.c_str()), name));
      return apply(name, attributes_of(piece.node));
    }
    if (!piece.path.empty()) {
      TRY(made(mkdirat(base_.get(), name.c_str(), 0700), name));
      directories_.emplace_back(name, attributes_of(piece.node));
    }
    return {};
  }

  Result<void> open_base(const Node& top) {
    std::error_code problem;
    const bool is_folder = std::filesystem::is_directory(destination_, problem);
    base_path_ = destination_;
    top_name_ = top.name();
    if (!is_folder && is_directory(top.entry())) {
      TRY(make_private_directory(destination_));
      directories_.emplace_back(".", attributes_of(top));
    } else if (!is_folder && wants_folder_) {
      TRY(made(mkdir(destination_.c_str(), 0777), "."));
    } else if (!is_folder) {
      base_path_ = destination_.parent_path();
      top_name_ = destination_.filename();
    }
    base_ = TRY(open_file(base_path_, O_RDONLY | O_DIRECTORY));
    return {};
  }

  // A file gets its name once it is whole. Until then it has none, or where the file system cannot
  // do that, a hidden one.
  Result<void> create(const std::string& name, bool is_large) {
    if (is_large) {
      TRY(check_is_free(name));  // Rather than after copying it.
    }
    const Path folder = Path(name).parent_path() / ".";
    file_ = Fd(openat(base_.get(), folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600));
    if (!file_) {
      const Path hidden = folder / (".stokefs-get-" + Id::random().hex());
      const int fd =
          openat(base_.get(), hidden.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
      TRY(made(fd, name));
      file_ = Fd(fd);
      hidden_name_ = hidden;
    }
    return {};
  }

  Result<void> check_is_free(const std::string& name) const {
    if (faccessat(base_.get(), name.c_str(), F_OK, AT_SYMLINK_NOFOLLOW) == 0) {
      return cannot_write(EEXIST, name);
    }
    if (errno != ENOENT) {
      return cannot_write(errno, name);
    }
    return {};
  }

  Result<void> publish(const std::string& name) {
    if (hidden_name_.empty()) {
      const std::string unnamed = fmt::format("/proc/self/fd/{}", file_.get());
      TRY(made(linkat(AT_FDCWD, unnamed.c_str(), base_.get(), name.c_str(), AT_SYMLINK_FOLLOW),
               name));
      file_ = Fd();
      return {};
    }
    TRY(made(close(file_.release()), name));  // A network file system may write only now.
    TRY(rename_hidden(name));
    hidden_name_.clear();
    return {};
  }

  // Replaces nothing. NFS takes no flags for a rename, and some file systems have no links either.
  Result<void> rename_hidden(const std::string& name) const {
    const int base = base_.get();
    const char* const hidden = hidden_name_.c_str();
    const int renamed = renameat2(base, hidden, base, name.c_str(), RENAME_NOREPLACE);
    if (renamed == 0 || errno != EINVAL) {
      return made(renamed, name);
    }
    if (linkat(base, hidden, base, name.c_str(), 0) == 0) {
      return made(unlinkat(base, hidden, 0), name);
    }
    if (errno != EPERM && errno != EOPNOTSUPP && errno != ENOSYS) {
      return cannot_write(errno, name);
    }
    TRY(check_is_free(name));
    return made(renameat(base, hidden, base, name.c_str()), name);
  }

  Result<void> write(const std::string& name, const TreePiece& piece) {
    if (piece.offset == 0) {
      TRY(create(name, !piece.is_last()));
    }
    if (auto wrote = write_at(file_.get(), piece.data->bytes(), piece.offset); !wrote) {
      return wrote.error().within(quote((base_path_ / name).native()));
    }
    if (!piece.is_last()) {
      return {};
    }
    if (piece.is_hole) {
      TRY(made(ftruncate(file_.get(), static_cast<off_t>(piece.offset + piece.length)), name));
    }
    TRY(publish(name));
    return apply(name, attributes_of(piece.node));
  }

  Result<void> apply(const std::string& name, const Attributes& attributes) {
    const bool owned = fchownat(base_.get(), name.c_str(), attributes.uid, attributes.gid,
                                AT_SYMLINK_NOFOLLOW) == 0;
    const std::array times{attributes.mtime, attributes.mtime};
    TRY(made(utimensat(base_.get(), name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW), name));
    // A set-id bit must not pass to another owner.
    const mode_t mode = attributes.mode & (owned ? 07777U : 01777U);
    if (S_ISLNK(attributes.mode)) {
      return {};
    }
    Xattrs xattrs = unpack_xattrs(attributes.xattrs);
    xattrs.erase(kAccessAcl);
    for (const auto& [key, value] : xattrs) {
      set_xattr(name, key, value);
    }
    const std::optional<Acl> acl = access_acl_of(attributes.xattrs, mode);
    TRY(made(fchmodat(base_.get(), name.c_str(), acl ? acl->safe_mode(mode) : mode, 0), name));
    if (acl) {
      set_xattr(name, kAccessAcl, acl->value());
    }
    return {};
  }

  // The mode is safe without it, so the copy goes on.
  void set_xattr(const std::string& name, const std::string& key, const std::string& value) {
    const std::string place = fmt::format("/proc/self/fd/{}/{}", base_.get(), name);
    if (lsetxattr(place.c_str(), key.c_str(), value.data(), value.size(), 0) == 0) {
      return;
    }
    if (const int cause = errno; !std::exchange(has_warned_, true)) {
      progress_.warn(
          os_error(cause, fmt::format("not all ACLs and attributes are kept: cannot give {} its {}",
                                      quote(name), quote(key)))
              .message);
    }
  }

  // Judges what a system call returned.
  Result<void> made(int outcome, const std::string& name) const {
    if (outcome >= 0) {
      return {};
    }
    return cannot_write(errno, name);
  }

  [[nodiscard]] Error cannot_write(int cause, const std::string& name) const {
    const Error error = os_error(cause, "cannot write " + quote((base_path_ / name).native()));
    return cause == EEXIST
               ? error.with_remedy(
                     "Nothing is overwritten: remove it, or choose another destination.")
               : error;
  }

  Progress& progress_;
  bool has_warned_ = false;
  Path destination_;
  bool wants_folder_;  // It ends with a slash.
  Path base_path_;
  Fd base_;
  std::string top_name_;
  Fd file_;                  // Open while a file is incomplete.
  std::string hidden_name_;  // Of that file, if it has one.
  std::vector<std::pair<std::string, Attributes>> directories_;
  Copied copied_;
};

}  // namespace

Result<Copied> copy_out(Cluster& cluster, const TreeSource& source, const Path& destination,
                        Progress& progress) {
  Copier copier(destination, progress);
  const auto read = read_tree(cluster, source, progress,
                              [&](const TreePiece& piece) { return copier.take(piece); });
  if (!read && copier.has_begun()) {
    return read.error().with_remedy(
        fmt::format("The copy is incomplete: it has {}.", count_of(copier.files(), "file")));
  }
  TRY(read);
  return copier.finish();
}

}  // namespace stokefs
