// A mount's plans, within a budget of memory. No I/O happens here.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "fs/dataset/read_plan.h"

namespace stokefs {

class PlanTable {
 public:
  using Key = std::pair<uint32_t, uint64_t>;  // A user, and that user's number for it.
  using Plans = std::map<Key, std::shared_ptr<ReadPlan>>;

  explicit PlanTable(uint64_t budget_bytes) : budget_bytes_(budget_bytes) {}

  // Makes the plan if need be. Gives how many of the files there was room for.
  size_t append(const Key& key, std::span<const ReadPlan::File> files, Deadline now);

  void remove(const Key& key) { plans_.erase(key); }
  void forget_old(Deadline now);

  [[nodiscard]] const Plans& plans() const { return plans_; }

  // Those that readers have been following lately; at least 1.
  [[nodiscard]] uint64_t active_count(Deadline now) const;

 private:
  bool forget_idlest(Deadline now);
  bool make_room(const ReadPlan& own, Deadline now);

  uint64_t budget_bytes_;
  Plans plans_;
};

}  // namespace stokefs
