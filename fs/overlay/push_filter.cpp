#include "fs/overlay/push_filter.h"

namespace stokefs::overlay {

PushFilter::State PushFilter::exchange(uint64_t node, State state) {
  const std::scoped_lock lock(mutex_);
  State& known = pages_[node / kNodesPerPage].at(node % kNodesPerPage);
  return std::exchange(known, std::max(known, state));
}

void PushFilter::take_back(uint64_t node) {
  const std::scoped_lock lock(mutex_);
  State& known = pages_[node / kNodesPerPage].at(node % kNodesPerPage);
  known = known == kPushed ? kUntouched : known;
}

// A write must not wait for a push, which may be waiting for that write's page.
bool PushFilter::store(uint64_t inode, Bytes content) {
  if (const State before = exchange(inode, kPushed); before != kUntouched || is_stopped_) {
    return before >= kRead;
  }
  if (!session_.store(inode, content)) {
    take_back(inode);
    return false;
  }
  if (exchange(inode, kPushed) == kChanged) {
    session_.drop_pages(inode, 0, 0);
  }
  return true;
}

}  // namespace stokefs::overlay
