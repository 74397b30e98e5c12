// Keeps a dataset's bytes from being pushed into the pages of a file that has been changed.
// Thread-safe.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <unordered_set>

#include "client/read/kernel_cache.h"

namespace stokefs::overlay {

class PushFilter final : public KernelCache {
 public:
  explicit PushFilter(KernelCache& kernel) : kernel_(kernel) {}

  // False if a push into it is under way, and await() must be called.
  bool exclude(uint64_t node) {
    const std::scoped_lock lock(mutex_);
    excluded_.insert(node);
    return !pushing_.contains(node);
  }

  void await(uint64_t node) {
    std::unique_lock lock(mutex_);
    has_pushed_.wait(lock, [&] { return !pushing_.contains(node); });
  }

  bool store(uint64_t inode, Bytes content) override {
    std::unique_lock lock(mutex_);
    if (excluded_.contains(inode)) {
      return true;
    }
    const auto push = pushing_.insert(inode);
    lock.unlock();
    const bool is_stored = kernel_.store(inode, content);
    lock.lock();
    pushing_.erase(push);
    has_pushed_.notify_all();
    return is_stored;
  }

  [[nodiscard]] bool maps_direct_files() const override { return kernel_.maps_direct_files(); }
  bool ask_if_cached(uint64_t inode) override { return kernel_.ask_if_cached(inode); }
  void forget_top_entry(const std::string& name) override { kernel_.forget_top_entry(name); }
  void forget_root_listing() override { kernel_.forget_root_listing(); }

 private:
  KernelCache& kernel_;
  std::mutex mutex_;
  std::condition_variable has_pushed_;
  std::unordered_set<uint64_t> excluded_;
  std::multiset<uint64_t> pushing_;
};

}  // namespace stokefs::overlay
