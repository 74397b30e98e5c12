// Shares one event loop's time equally among the tenants whose requests it runs, and lets the loop
// turn often enough that a newcomer is heard. Belongs to that loop.
#pragma once

#include <deque>

#include "core/event_loop.h"
#include "core/id.h"

namespace stokefs {

class FairDispatcher {
 public:
  explicit FairDispatcher(EventLoop& loop) : next_turn_(loop) {}

  // Runs the work inside the call if the tenant has its turn, and else later. Each tenant's work
  // keeps its order. The caller bounds how much waits.
  void submit(const Id& tenant, Action work);

 private:
  struct Tenant {
    std::deque<Action> waiting;
    Duration used{};  // Since the loop last had nothing waiting.
  };

  void run(Tenant& tenant, const Action& work);
  void take_turn();

  std::map<Id, Tenant> tenants_;
  Duration floor_{};  // The use of the last that was served. A newcomer starts from it.
  Timer next_turn_;
};

}  // namespace stokefs
