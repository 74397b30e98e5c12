// The requests that a worker has read and not yet answered, in memory that outlives it. Linux
// before 6.9 cannot send them again, so the next worker takes them from here. Answering one twice
// is harmless. Only the current worker's main thread uses it.
#pragma once

#include <memory>
#include <vector>

#include "core/bytes.h"

namespace stokefs {

// The most that a mount lets the kernel write at once. libfuse would allow 256 pages, of any size.
constexpr unsigned kMaxFuseWriteBytes = 1 * kMiB;

class Journal {
 public:
  struct Entry {
    Bytes request;
    std::shared_ptr<void> hold;  // It stays in the journal for as long as this is held.
  };

  // In the supervisor.
  static Result<std::unique_ptr<Journal>> map();

  // Once in each worker, before anything else: what the last one left.
  std::vector<Entry> take_over();

  // Requests are read straight into this, so that there is no moment at which one is nowhere.
  [[nodiscard]] MutableBytes inbox() const;

  // Records the request in the inbox; of a long one, only the start. Null if there is no room for
  // it.
  std::shared_ptr<void> record(size_t length);

 private:
  struct Memory;

  explicit Journal(std::shared_ptr<Memory> memory) : memory_(std::move(memory)) {}
  std::shared_ptr<void> hold(uint32_t slot);

  std::shared_ptr<Memory> memory_;
  std::vector<uint32_t> free_;
};

}  // namespace stokefs
