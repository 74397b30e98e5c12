// One order in which files will be read, and which of them to fetch next. It is read-ahead, with
// the order as the file: any number of readers may each be at a place of their own, as a
// DataLoader's workers are. No I/O happens here. docs/prefetching.md gives the rules in words.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <set>
#include <vector>

#include "core/event_loop.h"

namespace stokefs {

// Of a larger file, a plan fetches only this much. Read-ahead in the file does the rest.
constexpr uint64_t kPlannedBytesPerFile = 4 * kMiB;

class ReadPlan {
 public:
  using Place = uint64_t;  // In the order, from 0.

  struct File {
    uint64_t inode = 0;
    uint32_t bytes = 0;  // That are to be fetched; not 0.
  };

  enum class State : uint8_t {
    waiting,
    asked,
    pushed,
    passed,  // It has been read, or needed no fetch.
  };

  explicit ReadPlan(Deadline now);

  void append(const File& file);
  void touch(Deadline now) { last_active_ = now; }

  // Forgets its last file, unless that is near its readers.
  bool shorten();

  // Among the places near its readers, the nearest.
  [[nodiscard]] std::optional<Place> find(uint64_t inode) const;

  // Files of one version to fetch together for a reader at `from`, now marked as asked; or none, if
  // enough has been. Moves `from` over what has passed.
  std::vector<std::pair<Place, File>> next_step(Place& from, uint64_t window_bytes);

  // Does nothing to a place that it has forgotten.
  void mark(Place place, State state);

  // For a file that was read with nothing fetched. True if a reader seems to be following there.
  bool on_miss(Place place, Deadline now);

  // A reader has come to so many bytes that were fetched for it.
  void on_progress(uint64_t bytes, Deadline now);

  // What its readers have taken in about the last second, or a least size.
  [[nodiscard]] uint64_t window_bytes(Deadline now) const;

  // False once most reads of its files come in another order.
  [[nodiscard]] bool is_trusted() const;

  // False once pushed files are often asked for anyway: they are evicted, or read with O_DIRECT.
  [[nodiscard]] bool wants_pushes() const;

  [[nodiscard]] Place lead() const { return lead_; }
  [[nodiscard]] Deadline last_active() const { return last_active_; }
  [[nodiscard]] uint64_t memory_bytes() const;

 private:
  struct Entry {
    uint64_t inode = 0;
    uint32_t bytes = 0;
    State state = State::waiting;
  };

  // Misses that have followed one another in the order.
  struct Run {
    Place place = 0;
    uint64_t length = 0;
  };

  [[nodiscard]] Place end() const { return first_ + entries_.size(); }
  [[nodiscard]] double recent_bytes(Deadline now) const;
  void move_to(Place lead);

  std::deque<Entry> entries_;
  Place first_ = 0;
  Place lead_ = 0;                               // Of the reader that was last seen.
  std::set<std::pair<uint64_t, Place>> nearby_;  // The first entries, by inode.

  Deadline last_active_;
  Deadline last_progress_;
  double recent_bytes_;
  std::array<Run, 64> runs_{};
  size_t oldest_run_ = 0;
  uint64_t doubt_ = 0;
  uint64_t pushes_ = 0;
  uint64_t lost_pushes_ = 0;
};

}  // namespace stokefs
