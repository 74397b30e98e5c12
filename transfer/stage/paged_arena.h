// Memory for containers that grow with a stage's sources, and are freed all at once. Once there is
// much of it, it lies in a temporary file, and few of its pages stay mapped. For one thread at a
// time. An allocation throws if the file cannot grow.
#pragma once

#include <memory_resource>
#include <mutex>
#include <thread>

#include "core/file.h"

namespace stokefs {

class PagedArena final : public std::pmr::memory_resource {
 public:
  PagedArena() = default;
  PagedArena(const PagedArena&) = delete;
  PagedArena& operator=(const PagedArena&) = delete;
  ~PagedArena() override;

  // The copy lasts as long as the arena.
  std::string_view copy(std::string_view text);

 private:
  void* do_allocate(size_t bytes, size_t alignment) override;
  void do_deallocate(void* /*memory*/, size_t /*bytes*/, size_t /*alignment*/) override {}
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }

  Result<MutableBytes> map(size_t bytes);
  void release_pages(const std::stop_token& stop);

  std::pmr::monotonic_buffer_resource heap_;
  size_t heap_bytes_ = 0;
  Fd file_;
  uint64_t file_bytes_ = 0;
  void* free_ = nullptr;  // In the last mapping.
  size_t free_bytes_ = 0;

  std::mutex mutex_;
  std::vector<MutableBytes> mappings_;
  std::jthread releaser_;
};

}  // namespace stokefs
