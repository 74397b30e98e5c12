#include "transfer/stage/paged_arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "core/clock.h"
#include "core/temporary_file.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kMostHeapBytes = 32 * kMiB;
constexpr size_t kMappingBytes = 128 * kMiB;

constexpr uint64_t kBytesPerRelease = 192 * kMiB;
constexpr Duration kReleaseCheckInterval = 2ms;

// Of all the files that the process has mapped.
uint64_t resident_file_bytes() {
  uint64_t all = 0;
  uint64_t resident = 0;
  uint64_t shared = 0;
  std::ifstream("/proc/self/statm") >> all >> resident >> shared;
  return shared * sysconf(_SC_PAGESIZE);
}

}  // namespace

PagedArena::~PagedArena() {
  releaser_ = {};
  for (const MutableBytes mapping : mappings_) {
    munmap(mapping.data(), mapping.size());
  }
}

std::string_view PagedArena::copy(std::string_view text) {
  if (text.empty()) {
    return {};
  }
  auto* const room = static_cast<char*>(allocate(text.size(), 1));
  std::ranges::copy(text, room);
  return {room, text.size()};
}

void* PagedArena::do_allocate(size_t bytes, size_t alignment) {
  if (heap_bytes_ + bytes <= kMostHeapBytes) {
    heap_bytes_ += bytes;
    return heap_.allocate(bytes, alignment);
  }
  if (std::align(alignment, bytes, free_, free_bytes_) == nullptr) {
    const auto mapped = within("cannot keep the list of files in " + quote(temporary_directory()),
                               map(round_up(bytes, kMappingBytes)));
    if (!mapped) {
      throw std::runtime_error(mapped.error().message);
    }
    free_ = mapped->data();
    free_bytes_ = mapped->size();
  }
  free_bytes_ -= bytes;
  return std::exchange(free_, static_cast<char*>(free_) + bytes);
}

// The room is set aside first, since a write to a mapping cannot report a full disk.
Result<MutableBytes> PagedArena::map(size_t bytes) {
  if (!file_) {
    file_ = TRY(make_temporary_file());
    releaser_ = std::jthread([this](const std::stop_token& stop) { release_pages(stop); });
  }
  const auto offset = static_cast<off_t>(file_bytes_);
  if (const int cause = posix_fallocate(file_.get(), offset, static_cast<off_t>(bytes));
      cause != 0) {
    return os_error(cause, "it has no room");
  }
  void* const memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), offset);
  if (memory == MAP_FAILED) {
    return os_error(errno, "it cannot be mapped");
  }
  file_bytes_ += bytes;
  const std::scoped_lock lock(mutex_);
  return mappings_.emplace_back(static_cast<uint8_t*>(memory), bytes);
}

// Containers touch their memory unseen, so this goes by the whole process's growth. The pages stay
// in the page cache for as long as the kernel has no better use for them.
void PagedArena::release_pages(const std::stop_token& stop) {
  uint64_t grown = 0;  // Another arena's release must not hide it.
  for (uint64_t before = resident_file_bytes(); !stop.stop_requested();) {
    std::this_thread::sleep_for(kReleaseCheckInterval);
    const uint64_t resident = resident_file_bytes();
    grown += minus_or_zero(resident, before);
    before = resident;
    if (grown >= kBytesPerRelease) {
      const std::scoped_lock lock(mutex_);
      for (const MutableBytes mapping : mappings_) {
        madvise(mapping.data(), mapping.size(), MADV_DONTNEED);
      }
      grown = 0;
    }
  }
}

}  // namespace stokefs
