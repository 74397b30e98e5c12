#include "transport/fair_dispatcher.h"

namespace stokefs {
namespace {

constexpr Duration kTurn = 100us;

}  // namespace

void FairDispatcher::submit(const Id& tenant, Action work) {
  Tenant& own = tenants_.try_emplace(tenant, Tenant{.used = floor_}).first->second;
  if (!next_turn_.running()) {
    next_turn_.start(0s, [this] { take_turn(); });
  }
  if (own.waiting.empty() && own.used < floor_ + kTurn) {
    run(own, work);
  } else {
    own.waiting.push_back(std::move(work));
  }
}

void FairDispatcher::run(Tenant& tenant, const Action& work) {
  const Deadline began = Clock::now();
  work();
  tenant.used += Clock::now() - began;
}

void FairDispatcher::take_turn() {
  for (const Deadline end = Clock::now() + kTurn; Clock::now() < end;) {
    const auto next = std::ranges::min_element(tenants_, {}, [](const auto& each) {
      return std::pair(each.second.waiting.empty(), each.second.used);
    });
    if (next == tenants_.end() || next->second.waiting.empty()) {
      tenants_.clear();
      floor_ = {};
      return;
    }
    Tenant& tenant = next->second;
    floor_ = std::max(floor_, tenant.used);
    const Action work = std::move(tenant.waiting.front());
    tenant.waiting.pop_front();
    run(tenant, work);
  }
  std::erase_if(tenants_, [this](const auto& each) {
    return each.second.waiting.empty() && each.second.used <= floor_;
  });
  next_turn_.start(0s, [this] { take_turn(); });
}

}  // namespace stokefs
