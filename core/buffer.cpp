#include "core/buffer.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <new>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

namespace stokefs {
namespace {

constexpr size_t kHugePageBytes = 2 * kMiB;
constexpr size_t kArenaBytes = 64 * kMiB;

// First fit by address, which keeps reusing the same few huge pages. Memory stays with the process;
// the budgets of the pool's users bound it. Giving memory back takes no lock, since every loop does
// that.
class Pool {
 public:
  uint8_t* take(size_t size) {
    const std::scoped_lock lock(mutex_);
    for (Returned* each = returned_.exchange(nullptr); each != nullptr;) {
      const Returned returned = *each;
      add_gap(reinterpret_cast<uint8_t*>(std::exchange(each, returned.next)), returned.size);
    }
    auto gap = std::ranges::find_if(gaps_, [&](const auto& each) { return each.second >= size; });
    if (gap == gaps_.end()) {
      gap = add_arena(std::max<size_t>(kArenaBytes, round_up(size, kHugePageBytes)));
    }
    auto node = gaps_.extract(gap);
    uint8_t* start = node.key();
    if (node.mapped() > size) {
      node.key() += size;
      node.mapped() -= size;
      gaps_.insert(std::move(node));
    }
    ASAN_UNPOISON_MEMORY_REGION(start, size);
    return start;
  }

  // So that a forked child never finds it locked by a thread that the child does not have.
  std::mutex& mutex() { return mutex_; }

  void give_back(uint8_t* start, size_t size) {
    ASAN_POISON_MEMORY_REGION(start + sizeof(Returned), size - sizeof(Returned));
    auto* const returned = new (start) Returned{size};
    for (Returned* before = nullptr; !returned_.compare_exchange_weak(before, returned);) {
      returned->next = before;
    }
  }

 private:
  using Gaps = std::map<uint8_t*, size_t>;

  // Lies at the start of the memory that it describes.
  struct Returned {
    size_t size = 0;
    Returned* next = nullptr;
  };

  void add_gap(uint8_t* start, size_t size) {
    ASAN_POISON_MEMORY_REGION(start, size);
    auto next = gaps_.lower_bound(start);
    if (next != gaps_.end() && next->first == start + size) {
      size += next->second;
      next = gaps_.erase(next);
    }
    if (next != gaps_.begin()) {
      auto& [before, before_size] = *std::prev(next);
      if (before + before_size == start) {
        before_size += size;
        return;
      }
    }
    gaps_.emplace_hint(next, start, size);
  }

  Gaps::iterator add_arena(size_t size) {
    size_t mapped = size + kHugePageBytes;
    void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
      throw std::bad_alloc();
    }
    std::align(kHugePageBytes, size, start, mapped);
    madvise(start, size, MADV_HUGEPAGE);  // Only a hint.
    return gaps_.emplace(static_cast<uint8_t*>(start), size).first;
  }

  std::mutex mutex_;
  Gaps gaps_;
  std::atomic<Returned*> returned_ = nullptr;
};

Pool& pool() {
  static auto* const instance = new Pool;  // Outlives every static that holds a buffer.
  return *instance;
}

void unlock_pool() {
  pool().mutex().unlock();
}

[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { pool().mutex().lock(); }, unlock_pool, unlock_pool);

}  // namespace

Buffer::Buffer(size_t size) : size_(size) {
  if (size > 0) {
    const size_t held = round_up(size, kPageBytes);
    data_.reset(pool().take(held), [held](uint8_t* start) { pool().give_back(start, held); });
  }
}

Buffer Buffer::copy_of(Bytes bytes) {
  Buffer copy(bytes.size());
  copy_bytes(bytes, copy.bytes());
  return copy;
}

Buffer Buffer::slice(size_t offset, size_t length) const {
  STOKEFS_CHECK(offset <= size_ && length <= size_ - offset);
  Buffer part;
  part.data_ = std::shared_ptr<uint8_t>(data_, data() + offset);
  part.size_ = length;
  return part;
}

Bytes Buffer::padded_to_pages() const {
  const MutableBytes pages(data(), round_up(size_, kPageBytes));
  std::ranges::fill(pages.subspan(size_), 0);
  return pages;
}

}  // namespace stokefs
