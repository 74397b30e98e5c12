// Spreads each version and volume over the stores in proportion to their speeds, once a store has
// come that holds too little. It only chooses moves, and stores nothing. docs/replicas.md gives the
// rules in words.
#pragma once

#include "meta/server/repair_queue.h"

namespace stokefs {

namespace scratch {
class VolumeTable;
}

class Rebalancer {
 public:
  struct Parts {
    const BlobTable& blobs;
    const StoreTable& stores;
    const VersionTable& versions;
    const scratch::VolumeTable& volumes;
    RepairQueue& repairs;
  };

  // It waits until the stores have been the same for `delay`. With none it does nothing.
  Rebalancer(const Parts& parts, std::optional<Duration> delay) : parts_(parts), delay_(delay) {}

  void on_stores_changed();

  // Does a slice of what is due.
  Result<void> step();

  [[nodiscard]] bool is_under_way() const { return is_under_way_; }
  [[nodiscard]] uint64_t remaining_bytes() const;  // About.

 private:
  struct Pass {
    std::vector<Id> holders;  // Still to do, the present one last.
    Id after;
    bool has_counted = false;  // Each holder's blobs are gone through twice.
    std::map<Id, double> counted_bytes;
    std::map<Id, double> excess_bytes;  // By store. A holder's remainder is left to the next.
    uint64_t earlier_moves = 0;         // That had finished when it began.
    bool was_hindered = false;          // By a store that has failed a write lately.
    bool has_chosen = false;
  };

  void begin(const Standings& stores);
  void conclude();
  Result<size_t> go_on(Standings& stores);
  void count(const Id& blob, const BlobRecord& record);
  void consider(const Id& blob, const BlobRecord& record, Standings& stores);

  Parts parts_;
  std::optional<Duration> delay_;
  std::optional<Deadline> due_;
  bool is_under_way_ = false;
  bool was_cut_short_ = false;
  Backoff pauses_{10s, 1h};
  Pass pass_;
};

}  // namespace stokefs
