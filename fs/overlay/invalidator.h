// Has the kernel forget what it knows of entries that have changed.
#pragma once

#include "fs/fuse/session.h"
#include "fs/overlay/marks.h"
#include "fs/overlay/push_filter.h"

namespace stokefs::overlay {

class Invalidator {
 public:
  Invalidator(EventLoop& loop, Session& session, PushFilter& pushes, OpenVersions& versions,
              const SharedState& shared);

  // As Marks wants them.
  void on_mark(uint64_t node, Mark mark, bool is_own, const Action& done);
  void on_announcing(bool is_announcing);

  // The kernel may know the version's entries from now on. A worker's predecessor may have shown
  // any.
  void note_shown(uint64_t lower_node) { shown_slots_.insert(Inode::from(lower_node).slot); }

  // Some time after the request that holds the parent's lock has been answered.
  void forget_name(uint64_t parent, const std::string& name, const Action& done = [] {});

  // With `spares_mappings`, not while a process may write to them through a mapping. Says whether
  // it has dropped them. The kernel then ignores the sizes in replies to earlier requests, so a
  // file that has grown needs its `new_size`.
  void drop_pages(uint64_t node, bool spares_mappings, const Callback<bool>& done,
                  std::optional<uint64_t> new_size = {});

  // As far as this user can see the processes.
  void find_open_nodes(const Callback<std::set<uint64_t>>& done);

  [[nodiscard]] bool is_in_kernel() const {
    return names_.unfinished() + attributes_.unfinished() + pages_.unfinished() > 0;
  }

 private:
  void forget_entry(uint64_t node, const Action& done);
  void release_waiters();

  Session& session_;
  PushFilter& pushes_;
  OpenVersions& versions_;
  const SharedState& shared_;
  std::set<uint32_t> shown_slots_;
  bool is_announcing_ = false;
  std::vector<Action> waiters_;  // Until no name is left to forget.
  Timer patience_;
  WorkPool names_;
  WorkPool attributes_;  // Other mounts wait for these, so they must not wait for a write.
  WorkPool pages_;
};

}  // namespace stokefs::overlay
