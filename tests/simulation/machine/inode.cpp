#include "tests/simulation/machine/inode.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>

#include "tests/simulation/machine/next_symbol.h"
#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/trace.h"

namespace stokefs::simulation {
namespace {

constexpr uint64_t kSectorBytes = 512;

void resize(int fd, uint64_t size) {
  STOKEFS_CHECK(ftruncate(fd, static_cast<off_t>(size)) == 0);
}

}  // namespace

Path path_of_descriptor(int fd) {
  return fmt::format("/proc/self/fd/{}", fd);
}

struct stat Inode::status() const {
  struct stat status{};
  STOKEFS_CHECK(fstat(fd(), &status) == 0);
  return status;
}

void Inode::before_write(uint64_t offset, uint64_t length) {
  const uint64_t size = status().st_size;
  synced_bytes_ = std::min(synced_bytes_, size);
  ++writes_;
  const uint64_t end = std::min(offset + length, size);
  for (uint64_t at = round_down(offset, kSectorBytes); offset < end && at < end;
       at += kSectorBytes) {
    std::string bytes(kSectorBytes, '\0');
    STOKEFS_CHECK(REAL(pread64)(fd(), bytes.data(), bytes.size(), static_cast<off_t>(at)) > 0);
    overwritten_.push_back({writes_, at, std::move(bytes)});
  }
}

Inode::SyncPoint Inode::begin_sync() const {
  return {static_cast<uint64_t>(status().st_size), writes_};
}

void Inode::end_sync(const SyncPoint& point) {
  synced_bytes_ = std::max(synced_bytes_, point.size_bytes);
  while (!overwritten_.empty() && overwritten_.front().write <= point.writes) {
    overwritten_.pop_front();
  }
}

void Inode::lose_overwrites(int writable) const {
  std::map<uint64_t, std::vector<std::string_view>> contents;
  for (const OldSector& sector : overwritten_) {
    contents[sector.offset].emplace_back(sector.bytes);
  }
  const uint64_t size = status().st_size;
  const bool loses_all = one_in(3);
  bool has_lost = false;
  for (const auto& [offset, old] : contents) {
    const size_t kept = loses_all ? 0 : any_below(old.size() + 1);
    if (kept < old.size() && offset < size) {
      must(write_at(writable, bytes_of(old[kept].substr(0, size - offset)), offset), "tear a file");
      has_lost = true;
    }
  }
  if (has_lost) {
    count("files that lost unsynced overwrites");
  }
}

// The file may keep its new size, with zeros for the sectors that never reached the disk.
void Inode::lose_appends(int writable) const {
  const uint64_t size = status().st_size;
  if (size <= synced_bytes_ || one_in(4)) {
    return;
  }
  if (one_in(4)) {
    count("files that lost scattered sectors");
    const uint64_t rarity = any_size(2, 64);
    const std::string zeros(kSectorBytes, '\0');
    for (uint64_t at = synced_bytes_, end = 0; at < size; at = end) {
      end = std::min(round_up(at + 1, kSectorBytes), size);
      if (one_in(rarity)) {
        must(write_at(writable, bytes_of(zeros).first(end - at), at), "tear a file");
      }
    }
    return;
  }
  const uint64_t kept = one_in(2) ? synced_bytes_ : any_between(synced_bytes_, size - 1);
  count(kept == synced_bytes_ ? "files that lost unsynced appends" : "files with a torn append");
  if (one_in(4)) {
    resize(writable, std::max(synced_bytes_, round_down(kept, kSectorBytes)));
    resize(writable, size);
  } else {
    resize(writable, kept);
  }
}

void Inode::lose_power() {
  const struct stat before = status();
  if (!S_ISREG(before.st_mode) || before.st_nlink == 0) {
    return;
  }
  if (!overwritten_.empty() || std::cmp_greater(before.st_size, synced_bytes_)) {
    const Fd writable = must(open_file(path_of_descriptor(fd()), O_WRONLY), "tear a file");
    lose_overwrites(writable.get());
    lose_appends(writable.get());
    futimens(writable.get(), std::array{before.st_atim, before.st_mtim}.data());
  }
  overwritten_.clear();
  synced_bytes_ = status().st_size;
}

void Inode::restore(const Inode& folder, const std::string& name) {
  const struct stat before = status();
  const Path old = path_of_descriptor(fd());
  const Path place = path_of_descriptor(folder.fd()) / name;
  if (S_ISDIR(before.st_mode)) {
    STOKEFS_CHECK(mkdir(place.c_str(), before.st_mode & ALLPERMS) == 0);
  } else if (before.st_nlink > 0) {
    STOKEFS_CHECK(linkat(AT_FDCWD, old.c_str(), AT_FDCWD, place.c_str(), AT_SYMLINK_FOLLOW) == 0);
  } else {
    std::filesystem::copy_file(old, place);
  }
  fd_ = must(open_file(place, O_RDONLY), "keep a file");
  futimens(fd(), std::array{before.st_atim, before.st_mtim}.data());
}

}  // namespace stokefs::simulation
