// Keeps a dataset's bytes from being pushed over a file's changes. A mapping can change a page with
// no request, so a file is pushed only if the kernel cannot have any of its pages yet, and a
// request for the file ends a push that is under way. Thread-safe.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "fs/fuse/session.h"

namespace stokefs::overlay {

class PushFilter final : public KernelCache {
 public:
  explicit PushFilter(Session& session) : session_(session) {}

  // For each READ and WRITE of a lower node, and each that has been changed elsewhere.
  void note_read(uint64_t node) { note(node, kRead); }
  void note_change(uint64_t node) { note(node, kChanged); }

  // False leaves the bytes in the mount's memory, for the READ that may come.
  bool store(uint64_t inode, Bytes content) override;

  [[nodiscard]] bool maps_direct_files() const override { return session_.maps_direct_files(); }
  bool ask_if_cached(uint64_t inode) override { return session_.ask_if_cached(inode); }
  void forget_top_entry(const std::string& name) override { session_.forget_top_entry(name); }
  void forget_root_listing() override { session_.forget_root_listing(); }

  // An earlier worker may have given the kernel any file.
  void stop_pushing() { is_stopped_ = true; }

 private:
  enum State : uint8_t { kUntouched, kPushed, kRead, kChanged };
  static constexpr uint64_t kNodesPerPage = 256;

  State& state_of(uint64_t node);  // Under the mutex.
  void note(uint64_t node, State state);

  Session& session_;
  std::atomic<bool> is_stopped_ = false;
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::array<State, kNodesPerPage>> pages_;
  std::unordered_map<uint64_t, uint8_t*> sources_;  // By node, of the pushes that are under way.
};

}  // namespace stokefs::overlay
