// Tells when a checkpoint is being saved, so that no round takes half of it. A save is the filling
// of a new folder, or a run of overwrites and removals elsewhere. It ends when it has gone quiet,
// when the thread that began it makes the next folder beside it, or when it has taken too long.
#pragma once

#include <unordered_map>

#include "meta/volume/transaction.h"

namespace stokefs::scratch {

class SaveTracker {
 public:
  using Thread = std::pair<Id, uint32_t>;  // Of a session.

  // Before a change: whether it begins a save while no other is under way.
  bool is_rest_before(const Activity& activity, const Thread& thread, Deadline now);
  void note(const Activity& activity, const Thread& thread, Deadline now);

  // When somebody waits for the drain, a short pause ends a save.
  bool is_at_rest(Deadline now, bool is_urgent);

 private:
  static constexpr size_t kNone = SIZE_MAX;

  struct Save {
    size_t outer = kNone;  // The new folder that it is in.
    size_t depth = 0;
    Deadline began;
    Deadline last;
    uint64_t bytes = 0;
    int64_t open_files = 0;
    bool is_empty = false;  // It has saved nothing yet.
    bool is_followed = false;
  };

  struct File {
    size_t save = kNone;
    bool is_open = false;
  };

  [[nodiscard]] size_t save_of(const Activity& activity) const;
  [[nodiscard]] bool is_quiet(const Save& save, Deadline now, bool is_urgent) const;
  [[nodiscard]] bool is_under_way(size_t number, Deadline now, bool is_urgent) const;
  size_t begin(size_t outer, Deadline now);
  void follow(size_t number);

  std::vector<Save> saves_;
  std::unordered_map<uint64_t, size_t> folders_;
  std::unordered_map<uint64_t, File> files_;
  std::map<std::pair<Thread, uint64_t>, size_t> last_made_;  // By a thread, in a folder.
  size_t rewriting_ = kNone;
  Thread rewriter_;
  size_t last_under_way_ = kNone;
};

}  // namespace stokefs::scratch
