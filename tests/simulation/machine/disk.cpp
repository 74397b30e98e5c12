#include "tests/simulation/machine/disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"
#include "tests/simulation/machine/trace.h"

namespace stokefs::simulation {
namespace {

constexpr uint64_t kSectorBytes = 512;

Path path_of(int fd) {
  return fmt::format("/proc/self/fd/{}", fd);
}

struct stat status_of(const Path& path) {
  struct stat status{};
  STOKEFS_CHECK(stat(path.c_str(), &status) == 0);
  return status;
}

// The file may also keep its new size, with zeros for the sectors that never reached the disk.
void tear(const Path& file, uint64_t synced_bytes) {
  const uint64_t size = std::filesystem::file_size(file);
  if (size <= synced_bytes || one_in(4)) {
    return;
  }
  const uint64_t kept = one_in(2) ? synced_bytes : any_between(synced_bytes, size - 1);
  count(kept == synced_bytes ? "files that lost unsynced writes" : "files with a torn write");
  if (one_in(4)) {
    std::filesystem::resize_file(file, std::max(synced_bytes, kept - (kept % kSectorBytes)));
    std::filesystem::resize_file(file, size);
  } else {
    std::filesystem::resize_file(file, kept);
  }
}

}  // namespace

Disk::Disk(Path root, bool journals_names)
    : root_(std::move(root)), journals_names_(journals_names) {
  std::filesystem::create_directory(root_);
}

Disk::File& Disk::file_at(const Path& path) {
  File& file = files_[status_of(path).st_ino];
  if (!file.fd) {
    file.fd = must(open_file(path, O_RDONLY), "keep a file");
  }
  return file;
}

Disk::Names Disk::names_in(const Path& folder) {
  Names names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names[entry.path().filename()] = entry.is_directory() ? nullptr : &file_at(entry.path());
  }
  return names;
}

void Disk::sync(int fd) {
  const Duration time = one_in(100) ? any_time(10ms, 500ms) : any_time(100us, 5ms);
  const struct stat status = status_of(path_of(fd));
  wake_all(this);
  if (!S_ISDIR(status.st_mode)) {
    File& file = file_at(path_of(fd));
    sleep_for(time);
    file.synced_bytes = std::max<uint64_t>(file.synced_bytes, status.st_size);
    return;
  }
  sleep_for(time);
  if (!journals_names_) {
    const Path folder = std::filesystem::read_symlink(path_of(fd));
    synced_names_[folder] = names_in(folder);
  }
}

bool Disk::is_durable(const Path& file) const {
  const auto names = synced_names_.find(file.parent_path());
  return names != synced_names_.end() && names->second.contains(file.filename()) &&
         std::filesystem::exists(file);
}

void Disk::undo_names(const Path& folder) {
  const Names present = names_in(folder);
  const Names& synced = synced_names_[folder];
  for (const auto& [name, file] : present) {
    if (const auto old = synced.find(name); old == synced.end() || old->second != file) {
      count("unsynced names lost");
      std::filesystem::remove_all(folder / name);
    }
  }
  for (const auto& [name, file] : synced) {
    if (file != nullptr && !std::filesystem::exists(folder / name)) {
      std::filesystem::copy_file(path_of(file->fd.get()), folder / name);
      file_at(folder / name).synced_bytes = file->synced_bytes;
    }
  }
}

void Disk::lose_power_in(const Path& folder) {
  if (!journals_names_ && !one_in(3)) {
    undo_names(folder);
  }
  const Names names = synced_names_[folder] = names_in(folder);
  for (const auto& [name, file] : names) {
    if (file == nullptr) {
      lose_power_in(folder / name);
    } else {
      tear(folder / name, file->synced_bytes);
      file->synced_bytes = std::filesystem::file_size(folder / name);
    }
  }
}

void Disk::lose_power() {
  lose_power_in(root_);
}

}  // namespace stokefs::simulation
