// An array that moves to a temporary file once it is large, so that the kernel can take its memory
// back. New elements are zeros. For one thread at a time.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include "core/temporary_file.h"
#include "core/text.h"

namespace stokefs {

template <class T>
  requires std::is_trivially_copyable_v<T>
class PagedArray {
 public:
  PagedArray() = default;
  PagedArray(const PagedArray&) = delete;
  PagedArray& operator=(const PagedArray&) = delete;
  ~PagedArray() { clear(); }

  [[nodiscard]] size_t size() const { return size_; }
  T& operator[](size_t number) const { return data_[number]; }

  void clear() {
    if (file_) {
      munmap(data_, mapped_bytes_);
    }
    file_ = Fd();
    small_ = {};
    data_ = nullptr;
    size_ = mapped_bytes_ = 0;
  }

  Result<void> grow_to(size_t size) {
    const size_t bytes = size * sizeof(T);
    if (bytes <= kMostSmallBytes) {
      small_.resize(size);
      data_ = small_.data();
    } else if (bytes > mapped_bytes_) {
      TRY(within("cannot keep the list of files in " + quote(temporary_directory()),
                 map(round_up(bytes, kMostSmallBytes))));
    }
    size_ = size;
    return {};
  }

  // So that an access brings in one page, and not megabytes.
  void expect_random_access() const {
    if (file_) {
      madvise(data_, mapped_bytes_, MADV_RANDOM);
    }
  }

  // Leaves the pages that have been touched to the page cache.
  void release_memory() const {
    if (file_) {
      madvise(data_, mapped_bytes_, MADV_DONTNEED);
    }
  }

 private:
  static constexpr size_t kMostSmallBytes = 32 * kMiB;

  // The room is set aside first, since a write to a mapping cannot report a full disk.
  Result<void> map(size_t bytes) {
    Fd made = file_ ? Fd() : TRY(make_temporary_file());
    const int fd = file_ ? file_.get() : made.get();
    if (const int cause = posix_fallocate(fd, static_cast<off_t>(mapped_bytes_),
                                          static_cast<off_t>(bytes - mapped_bytes_));
        cause != 0) {
      return os_error(cause, "it has no room");
    }
    void* const memory = file_ ? mremap(data_, mapped_bytes_, bytes, MREMAP_MAYMOVE)
                               : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) {
      return os_error(errno, "it cannot be mapped");
    }
    data_ = static_cast<T*>(memory);
    mapped_bytes_ = bytes;
    if (made) {
      file_ = std::move(made);
      std::ranges::copy(std::exchange(small_, {}), data_);
    }
    return {};
  }

  std::vector<T> small_;
  Fd file_;
  T* data_ = nullptr;
  size_t size_ = 0;
  size_t mapped_bytes_ = 0;
};

}  // namespace stokefs
