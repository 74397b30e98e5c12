#include "fs/overlay/push_filter.h"

#include <sys/mman.h>

#include <new>

namespace stokefs::overlay {
namespace {

constexpr size_t kMostPushedBytes = 1 * kMiB;

// Pages that hold nothing else, so that they can be made unreadable.
class Source {
 public:
  Source()
      : start_(mmap(nullptr, kMostPushedBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                    -1, 0)) {
    if (start_ == MAP_FAILED) {
      throw std::bad_alloc();
    }
  }
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source() { munmap(start_, kMostPushedBytes); }

  [[nodiscard]] uint8_t* data() const { return static_cast<uint8_t*>(start_); }

 private:
  void* start_;
};

void protect(uint8_t* source, int rights) {
  STOKEFS_CHECK(mprotect(source, kMostPushedBytes, rights) == 0);
}

}  // namespace

PushFilter::State& PushFilter::state_of(uint64_t node) {
  return pages_[node / kNodesPerPage].at(node % kNodesPerPage);
}

// The request may hold a page for which a push waits, so it cannot wait for that push. But the
// kernel reads each page of the source only once it has locked the file's, and gives up if it
// cannot.
void PushFilter::note(uint64_t node, State state) {
  const std::scoped_lock lock(mutex_);
  state_of(node) = std::max(state_of(node), state);
  if (const auto push = sources_.extract(node)) {
    protect(push.mapped(), PROT_NONE);
  }
}

bool PushFilter::store(uint64_t inode, Bytes content) {
  thread_local const Source source;
  if (content.size() > kMostPushedBytes || is_stopped_) {
    return false;
  }
  copy_bytes(content, {source.data(), content.size()});
  std::unique_lock lock(mutex_);
  if (state_of(inode) != kUntouched) {
    return state_of(inode) >= kRead;
  }
  state_of(inode) = kPushed;
  sources_[inode] = source.data();
  lock.unlock();

  const bool is_stored = session_.store(inode, {source.data(), content.size()});

  lock.lock();
  if (sources_.erase(inode) == 0) {
    protect(source.data(), PROT_READ | PROT_WRITE);
  } else if (!is_stored) {
    state_of(inode) = kUntouched;
  }
  const bool is_changed = state_of(inode) == kChanged;
  lock.unlock();
  if (is_changed) {
    session_.drop_pages(inode, 0, 0);
  }
  return is_stored;
}

}  // namespace stokefs::overlay
