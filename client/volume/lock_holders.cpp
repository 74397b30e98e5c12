#include "client/volume/lock_holders.h"

#include <algorithm>

#include "core/process.h"

namespace stokefs::scratch {

LockHolders::LockHolders(LockHolderTable* table) : table_(table) {
  for (uint32_t slot = 0; table != nullptr && slot < table->count; ++slot) {
    const LockHolder& holder = table->slots[slot];
    if (holder.handle == 0) {
      free_slots_.push_back(slot);
    } else {
      entries_[{holder.handle, holder.owner}] = {holder, slot};
      lost_.insert(holder.handle);
    }
  }
}

std::vector<LockHolder> LockHolders::holders_of(uint64_t handle) const {
  std::vector<LockHolder> holders;
  for (auto each = entries_.lower_bound({handle, 0});
       each != entries_.end() && each->first.first == handle; ++each) {
    holders.push_back(each->second.holder);
  }
  return holders;
}

void LockHolders::add(const LockHolder& holder) {
  if (is_full()) {
    return;
  }
  const auto [added, is_new] = entries_.insert({{holder.handle, holder.owner}, {holder}});
  if (!is_new || table_ == nullptr || holder.process == kMountItself) {
    return;
  }
  if (free_slots_.empty()) {
    free_slots_.push_back(table_->count++);
  }
  added->second.slot = free_slots_.back();
  table_->slots[free_slots_.back()] = holder;
  free_slots_.pop_back();
}

void LockHolders::remove(uint64_t handle, uint64_t owner) {
  const auto removed = entries_.extract({handle, owner});
  if (removed && table_ != nullptr && removed.mapped().holder.process != kMountItself) {
    table_->slots[removed.mapped().slot].handle = 0;
    free_slots_.push_back(removed.mapped().slot);
  }
  if (holders_of(handle).empty()) {
    lost_.erase(handle);
  }
}

void LockHolders::remove_all(uint64_t handle) {
  for (const LockHolder& holder : holders_of(handle)) {
    remove(handle, holder.owner);
  }
}

void LockHolders::lose(uint64_t handle) {
  if (!holders_of(handle).empty()) {
    lost_.insert(handle);
  }
}

bool LockHolders::bars(pid_t thread) const {
  if (lost_.empty()) {
    return false;
  }
  const std::set<pid_t> lineage = lineage_of(thread);
  const auto is_concerned = [&](const LockHolder& holder) {
    const pid_t process = process_of_threads(holder.process, holder.process);
    const pid_t opener = process_of_threads(holder.opener, holder.opener);
    return lineage.empty() || (process == 0 && opener == 0) || lineage.contains(process) ||
           lineage.contains(opener);
  };
  return std::ranges::any_of(lost_, [&](uint64_t handle) {
    return std::ranges::any_of(holders_of(handle), is_concerned);
  });
}

}  // namespace stokefs::scratch
