#include "store/blob_directory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "core/log.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr unsigned kFolders = 256;
constexpr const char* kIncoming = "incoming";

uint64_t size_of(const Path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_size : 0;
}

}  // namespace

Result<std::unique_ptr<BlobDirectory>> BlobDirectory::open(const Path& directory,
                                                           std::optional<uint64_t> capacity) {
  std::unique_ptr<BlobDirectory> opened(new BlobDirectory(absolute_path(directory), capacity));
  TRY(opened->prepare());
  return opened;
}

Result<void> BlobDirectory::prepare() {
  const Path incoming = directory_ / kIncoming;
  TRY(make_private_directory(incoming));
  for (const std::string& name : TRY(list_directory(incoming))) {
    if (Id::from_hex(name)) {
      unlink((incoming / name).c_str());
    }
  }

  const Path trial = incoming / Id::random().hex();
  direct_flag_ = O_DIRECT;
  if (!write_file(trial, {}, Buffer())) {
    direct_flag_ = 0;
    log::info("O_DIRECT is not available in {}; using the page cache", quote(directory_.native()));
  }
  unlink(trial.c_str());

  TRY(make_private_directory(directory_ / "blobs"));
  for (unsigned number = 0; number < kFolders; ++number) {
    if (mkdir(folder(number).c_str(), 0700) != 0) {
      TRY(count_blobs(folder(number)));
    }
  }
  return sync_directory(directory_ / "blobs");
}

Result<void> BlobDirectory::count_blobs(const Path& folder) {
  for (const std::string& name : TRY(list_directory(folder))) {
    used_bytes_ += Id::from_hex(name) ? size_of(folder / name) : 0;
  }
  return {};
}

Path BlobDirectory::folder(unsigned number) const {
  return directory_ / "blobs" / fmt::format("{:02x}", number);
}

Path BlobDirectory::path_of(const Id& blob) const {
  const std::string name = blob.hex();
  return directory_ / "blobs" / name.substr(0, 2) / name;
}

uint64_t BlobDirectory::capacity_bytes() const {
  struct statvfs disk{};
  if (statvfs(directory_.c_str(), &disk) != 0) {
    return 0;
  }
  const uint64_t possible = used_bytes_ + (uint64_t{disk.f_bavail} * disk.f_frsize);
  return capacity_ ? std::min(*capacity_, possible)
                   : minus_or_zero(possible, uint64_t{disk.f_blocks} * disk.f_frsize / 10);
}

Result<void> BlobDirectory::write_file(const Path& path, const BlobHeader& header,
                                       const Buffer& sealed) const {
  const Fd fd = TRY(open_file(path, O_WRONLY | O_CREAT | O_EXCL | direct_flag_));
  TRY(write_at(fd.get(), header.page().bytes(), 0));
  TRY(write_at(fd.get(), sealed.padded_to_pages(), kBlobHeaderBytes));
  if (fdatasync(fd.get()) != 0) {
    return os_error(errno, "sync failed");
  }
  return {};
}

Result<void> BlobDirectory::write(const BlobHeader& header, const Buffer& sealed) {
  const Path path = path_of(header.blob);
  const uint64_t size = stored_size(header.length);
  if (used_bytes_ + size > capacity_bytes() + size_of(path)) {
    return fail(Errc::no_space, "it has run out of space");
  }
  const Path written = directory_ / kIncoming / Id::random().hex();
  const auto saved = [&]() -> Result<void> {
    TRY(write_file(written, header, sealed));
    const std::scoped_lock lock(names_mutex_);
    const uint64_t replaced = size_of(path);
    if (rename(written.c_str(), path.c_str()) != 0) {
      return os_error(errno, "rename failed");
    }
    used_bytes_ = minus_or_zero(used_bytes_ + size, replaced);
    return {};
  }();
  if (!saved) {
    unlink(written.c_str());
    return saved.error();
  }
  return sync_directory(path.parent_path());
}

Result<Fd> BlobDirectory::open_blob(const Id& blob) const {
  Fd fd = TRY(open_file(path_of(blob), O_RDONLY | direct_flag_));
  const Buffer page(kBlobHeaderBytes);
  const size_t count = TRY(read_at(fd.get(), page.bytes(), 0));
  if (TRY(BlobHeader::parse(page.bytes().first(count))).blob != blob) {
    return fail(Errc::damaged, "its file holds another blob");
  }
  return fd;
}

Result<void> BlobDirectory::remove(std::span<const Id> blobs) {
  std::set<Path> folders;
  for (const Id& blob : blobs) {
    const Path path = path_of(blob);
    const std::scoped_lock lock(names_mutex_);
    const uint64_t size = size_of(path);
    if (unlink(path.c_str()) == 0) {
      used_bytes_ = minus_or_zero(used_bytes_, size);
      folders.insert(path.parent_path());
    } else if (const int cause = errno; cause != ENOENT) {
      return os_error(cause, "cannot delete " + quote(path.native()));
    }
  }
  for (const Path& each : folders) {
    TRY(sync_directory(each));
  }
  return {};
}

Result<Id> BlobDirectory::any_blob() const {
  for (unsigned number = 0; number < kFolders; ++number) {
    for (const std::string& name : TRY(list_directory(folder(number)))) {
      if (const auto blob = Id::from_hex(name)) {
        return *blob;
      }
    }
  }
  return Id();
}

}  // namespace stokefs
