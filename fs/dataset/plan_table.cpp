#include "fs/dataset/plan_table.h"

#include <algorithm>

namespace stokefs {
namespace {

constexpr size_t kMaxPlans = 256;  // Each read that the kernel asks for is looked up in each.
constexpr size_t kMaxPlansOfUser = kMaxPlans / 2;
constexpr Duration kActiveTime = 10s;
constexpr Duration kLifetime = 600s;  // With no reader. A job can take minutes to start.

}  // namespace

size_t PlanTable::append(const Key& key, std::span<const ReadPlan::File> files, Deadline now) {
  if (files.empty()) {
    return 0;
  }
  if (!plans_.contains(key)) {
    // Short epochs leave many plans behind, and the newest is the one that counts.
    const auto first = plans_.lower_bound({key.first, 0});
    const auto last = plans_.upper_bound({key.first, UINT64_MAX});
    if (std::cmp_greater_equal(std::distance(first, last), kMaxPlansOfUser)) {
      plans_.erase(std::ranges::min_element(
          first, last, {}, [](const auto& each) { return each.second->last_active(); }));
    }
    if (plans_.size() >= kMaxPlans && !forget_idlest(now)) {
      return 0;
    }
    plans_[key] = std::make_shared<ReadPlan>(now);
  }
  const std::shared_ptr<ReadPlan> plan = plans_[key];
  plan->touch(now);
  if (!make_room(*plan, now)) {
    return 0;
  }
  for (const ReadPlan::File& file : files) {
    plan->append(file);
  }
  return files.size();
}

bool PlanTable::forget_idlest(Deadline now) {
  const auto idlest = std::ranges::min_element(
      plans_, {}, [](const auto& each) { return each.second->last_active(); });
  if (now - idlest->second->last_active() <= kActiveTime) {
    return false;
  }
  plans_.erase(idlest);
  return true;
}

// The longest plan gives way first, from its far end, so that no huge one keeps the others out.
bool PlanTable::make_room(const ReadPlan& own, Deadline now) {
  uint64_t total_bytes = 0;
  ReadPlan* longest = nullptr;
  for (const auto& [key, plan] : plans_) {
    total_bytes += plan->memory_bytes();
    longest =
        longest == nullptr || plan->memory_bytes() > longest->memory_bytes() ? plan.get() : longest;
  }
  if (longest == nullptr || total_bytes <= budget_bytes_) {
    return true;
  }
  if (longest == &own && own.memory_bytes() > budget_bytes_ / 2) {
    return false;
  }
  const uint64_t allowed = minus_or_zero(longest->memory_bytes(), total_bytes - budget_bytes_);
  while (longest != &own && longest->memory_bytes() > allowed && longest->shorten()) {
  }
  return longest->memory_bytes() <= allowed || (forget_idlest(now) && make_room(own, now));
}

void PlanTable::forget_old(Deadline now) {
  std::erase_if(plans_,
                [&](const auto& each) { return now - each.second->last_active() > kLifetime; });
}

uint64_t PlanTable::active_count(Deadline now) const {
  return std::max<uint64_t>(1, std::ranges::count_if(plans_, [&](const auto& each) {
                              return now - each.second->last_active() <= kActiveTime;
                            }));
}

}  // namespace stokefs
