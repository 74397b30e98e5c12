// I/O memory from one process-wide pool of huge pages. Reusing huge pages spares O_DIRECT and the
// sockets a fault and a pin for every 4 KiB.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/bytes.h"

namespace stokefs {

constexpr size_t kPageBytes = 4096;

// A shared view of pooled memory: copies and slices see the same bytes, and the last one returns
// them to the pool, from any thread.
class Buffer {
 public:
  Buffer() = default;

  // Uninitialised, page-aligned, and backed by whole pages.
  explicit Buffer(size_t size);

  static Buffer copy_of(Bytes bytes);

  [[nodiscard]] uint8_t* data() const { return data_.get(); }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] MutableBytes bytes() const { return {data(), size_}; }
  [[nodiscard]] Buffer slice(size_t offset, size_t length) const;

  // For an unsliced buffer: all of its pages, with the bytes past size() zeroed.
  [[nodiscard]] Bytes padded_to_pages() const;

 private:
  std::shared_ptr<uint8_t> data_;
  size_t size_ = 0;
};

}  // namespace stokefs
