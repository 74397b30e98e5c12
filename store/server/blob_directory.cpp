#include "store/server/blob_directory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "core/ageing.h"
#include "core/log.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kTrialBytes = 8 * kMiB;  // The kernel reads this as many requests at once.
constexpr int kTrialReads = 8;
constexpr const char* kIncoming = "incoming";

uint64_t size_of(const Path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_size : 0;
}

Result<BlobHeader> read_header(const Fd& fd, const Id& blob) {
  const Buffer page(kBlobHeaderBytes);
  const size_t count = TRY(read_at(fd.get(), page.bytes(), 0));
  const BlobHeader header = TRY(BlobHeader::parse(page.bytes().first(count)));
  if (header.blob != blob) {
    return fail(Errc::damaged, "its file holds another blob");
  }
  return header;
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
      TRY(recount(number));
    }
  }
  return sync_directory(directory_ / "blobs");
}

void BlobDirectory::adjust(unsigned folder_number, uint64_t added_bytes, uint64_t removed_bytes) {
  uint64_t& count = folder_bytes_.at(folder_number);
  const uint64_t before = std::exchange(count, minus_or_zero(count + added_bytes, removed_bytes));
  used_bytes_ = used_bytes_ + count - before;
}

Result<std::vector<Id>> BlobDirectory::recount(unsigned folder_number) {
  const std::scoped_lock lock(names_mutex_);
  auto blobs = list(folder_number);
  uint64_t bytes = 0;
  for (const Id& blob : blobs ? *blobs : std::vector<Id>()) {
    const Path path = path_of(blob);
    if (struct stat status{}; stat(path.c_str(), &status) == 0) {
      bytes += status.st_size;
      exempt_from_ageing(path, status);
    }
  }
  adjust(folder_number, bytes, folder_bytes_.at(folder_number));
  return blobs;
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
  const Fd fd = TRY(open_file(path, O_WRONLY | O_CREAT | O_EXCL | direct_flag_, kLastingFileMode));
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
    TRY(make_private_directory(path.parent_path()));  // In case it has been deleted.
    const std::scoped_lock lock(names_mutex_);
    const uint64_t replaced = size_of(path);
    if (rename(written.c_str(), path.c_str()) != 0) {
      return os_error(errno, "rename failed");
    }
    adjust(header.blob.first_byte(), size, replaced);
    return {};
  }();
  if (!saved) {
    unlink(written.c_str());
    return saved.error();
  }
  return sync_directory(path.parent_path());
}

Result<std::pair<Fd, BlobHeader>> BlobDirectory::open_blob(const Id& blob) const {
  Fd fd = TRY(open_file(path_of(blob), O_RDONLY | direct_flag_));
  const BlobHeader header = TRY(read_header(fd, blob));
  return std::pair(std::move(fd), header);
}

Examined BlobDirectory::examine(const Id& blob, Depth depth) const {
  Examined found{.blob = blob};
  found.verdict = [&]() -> Result<void> {
    const Fd fd = TRY(open_file(path_of(blob), O_RDONLY | direct_flag_));
    found.stored_bytes = std::max<uint64_t>(1, size_of(path_of(blob)));
    const BlobHeader header = TRY(read_header(fd, blob));
    found.upload = header.upload;
    if (depth == Depth::header) {
      return {};
    }
    const size_t length = sealed_size(std::min<size_t>(header.length, kMaxBlobBytes));
    const Buffer pages(round_up(length, kPageBytes));
    if (TRY(read_at(fd.get(), pages.bytes(), kBlobHeaderBytes)) < length) {
      return fail(Errc::damaged, "its file is cut short");
    }
    return check_blocks(blob, 0, pages.bytes().first(length));
  }();
  return found;
}

Result<uint64_t> BlobDirectory::measure_speed() const {
  const Buffer noise(kTrialBytes);  // Which no disk can compress.
  fill_random(noise.bytes().first(kMiB));
  for (size_t done = kMiB; done < noise.size(); done += kMiB) {
    copy_bytes(noise.bytes().first(kMiB), noise.bytes().subspan(done));
  }
  const Path trial = directory_ / kIncoming / Id::random().hex();
  const auto written = write_file(trial, {}, noise);
  auto opened = open_file(trial, O_RDONLY | direct_flag_);
  unlink(trial.c_str());
  TRY(Result<void>(written));
  const Fd fd = TRY(std::move(opened));
  auto best = std::chrono::duration<double>::max();
  for (int i = 0; i < kTrialReads; ++i) {
    posix_fadvise(fd.get(), 0, 0, POSIX_FADV_DONTNEED);
    const auto start = std::chrono::steady_clock::now();
    TRY(read_at(fd.get(), noise.bytes(), kBlobHeaderBytes));
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return static_cast<uint64_t>(kTrialBytes / best.count());
}

Result<void> BlobDirectory::remove(std::span<const Id> blobs) {
  std::set<Path> folders;
  Result<void> outcome;
  for (const Id& blob : blobs) {
    const Path path = path_of(blob);
    const std::scoped_lock lock(names_mutex_);
    const uint64_t size = size_of(path);
    if (unlink(path.c_str()) == 0) {
      adjust(blob.first_byte(), 0, size);
      folders.insert(path.parent_path());
    } else if (const int cause = errno; cause != ENOENT) {
      outcome = os_error(cause, "cannot delete " + quote(path.native()));
    }
  }
  for (const Path& each : folders) {
    TRY(sync_directory(each));
  }
  return outcome;
}

Result<std::vector<Id>> BlobDirectory::list(unsigned folder_number) const {
  std::vector<Id> blobs;
  for (const std::string& name : TRY(list_directory(folder(folder_number)))) {
    if (const auto blob = Id::from_hex(name); blob && blob->first_byte() == folder_number) {
      blobs.push_back(*blob);
    }
  }
  return blobs;
}

Result<Id> BlobDirectory::any_blob() const {
  for (unsigned number = 0; number < kFolders; ++number) {
    if (const auto blobs = TRY(list(number)); !blobs.empty()) {
      return blobs.front();
    }
  }
  return Id();
}

}  // namespace stokefs
