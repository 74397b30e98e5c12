// What to fetch beyond what a reader asked for, decided from the reads that have been seen.
// No I/O happens here. docs/prefetching.md gives the rules in words.
#pragma once

#include <array>
#include <tuple>

#include "client/index.h"
#include "core/lru_map.h"

namespace stokefs {

constexpr uint64_t kSmallFileBytes = 512 * kKiB;
constexpr uint64_t kGroupBytes = 2 * kMiB;
constexpr uint64_t kWindowBytes = 1 * kMiB;

// What is fetched in one piece: a group of neighbouring small files, or a window of a large one.
// Every byte of a file is in exactly one unit.
struct Unit {
  SharedSegment home;
  uint64_t begin = 0;  // In the segment's stream.
  uint64_t end = 0;
  uint32_t first = 0;  // The positions of its first and last file.
  uint32_t last = 0;
  bool is_group = false;

  [[nodiscard]] uint64_t size() const { return end - begin; }
};

// The unit that holds a file's byte at `offset`.
Unit unit_of(const Node& file, uint64_t offset);

// The group that follows another in the same segment, unless a large file comes first.
std::optional<Unit> next_group(const Unit& group);

// The mounts that divide a version among them, as the nodes of a job do.
struct Cohort {
  static constexpr uint32_t kUnknown = UINT32_MAX;

  uint32_t mounts = 1;
  uint64_t spare_bytes_per_s = 0;  // Of the stores.

  // Whether a group pays for itself though this mount will read only its share of it.
  [[nodiscard]] bool can_afford_guesses(const Unit& group) const;
};

// Decides, for one version, when a read of a small file fetches its whole group.
class GroupPolicy {
 public:
  enum class Verdict : uint8_t { file_only, group, group_and_following };

  void set_cohort(const Cohort& cohort) { cohort_ = cohort; }

  // For a read of a file's start that nothing fetched could answer.
  Verdict on_miss(const Node& file, const Unit& group, bool version_fits_memory, Deadline now);

  // Spends credit on a group that no read has missed, if it has not been fetched lately.
  bool buy_unseen(const Unit& group);

  void on_fetch(const Unit& group, Deadline now);

  // Frees what it no longer needs to know.
  void forget_old(Deadline now);

 private:
  struct Run {
    uint32_t position = 0;
    uint32_t length = 0;
    uint64_t dense_bytes = 0;  // What it has read, less a multiple of what it has skipped.
  };

  struct History {
    uint32_t fetches = 0;
    uint32_t misses = 0;  // Since the last fetch.
    uint64_t missed_bytes = 0;
    Deadline fetched;  // Or first missed.

    // So much of it has been read file by file that fetching it would mostly repeat that.
    [[nodiscard]] bool is_spent(const Unit& group) const;
  };

  bool count_miss(const Node& file, const Unit& group, Deadline now);
  History& remember(const Unit& group, const History& history);
  const Run* follow_run(const Node& file);
  bool may_fetch_again(const Unit& group, Deadline now);

  Cohort cohort_;
  uint64_t misses_ = 0;
  uint64_t credit_bytes_ = 0;
  Deadline last_miss_;
  std::array<Run, 32> runs_{};  // Readers that may be going through the files in order.
  size_t oldest_run_ = 0;
  LruMap<uint32_t, History> history_;  // By a group's first position.
};

// Decides when the library fetches a sample's whole pack, which is its group: while reads keep to
// no more packs than fit in the budget, as those of a pack shuffle do.
class PackPolicy {
 public:
  explicit PackPolicy(uint64_t budget_bytes) : budget_bytes_(budget_bytes) {}

  // The rest is only for such files.
  [[nodiscard]] bool applies_to(const Node& file) const;

  // For every read. Gives a count, for the caller to keep, of what was read of the pack singly.
  uint64_t& on_read(const Id& version, const Node& file, uint64_t length);

  // For a read that nothing fetched could answer.
  [[nodiscard]] bool wants_pack(const Node& file) const;
  void on_fetch(const Unit& pack) { credit_bytes_ = minus_or_zero(credit_bytes_, pack.size()); }

 private:
  using Key = std::tuple<Id, uint32_t, uint64_t>;  // Version, segment, and place in its stream.

  uint64_t budget_bytes_;
  LruMap<Key, uint64_t> recent_;  // As many packs as would fit.
  double recent_share_ = 0;       // Of the last reads, that were of those.
  uint64_t credit_bytes_ = 0;
};

// Finds the readers that go through large files from front to back.
class StreamDetector {
 public:
  // How many bytes to read ahead, beyond this read. `breadth` is as a StoreClient's.
  uint64_t on_read(uint64_t file, uint64_t offset, uint64_t length, uint64_t breadth = 1);

 private:
  using Place = std::pair<uint64_t, uint64_t>;  // A file and an offset.

  struct Run {
    uint64_t begin = 0;
    uint64_t bytes = 0;
    uint64_t next = 0;       // The offset at which it would go on.
    uint64_t last_read = 0;  // A value of reads_.
    bool is_stream = false;
  };

  Run take_run(uint64_t file, uint64_t offset);

  uint64_t reads_ = 0;
  LruMap<Place, Run> runs_;  // By where they would go on.
};

}  // namespace stokefs
