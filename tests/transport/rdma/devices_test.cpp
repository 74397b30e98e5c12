#include "transport/rdma/devices.h"

#include "tests/support/support.h"
#include "transport/rdma/ring.h"

namespace stokefs::rdma {

TEST_CASE("only devices that can connect are offered, and the others are explained") {
  const std::vector<Device> devices{
      {.name = "efa", .has_reliable_connections = false, .is_active = true, .hosts = {"10.0.0.1"}},
      {.name = "bare", .is_infiniband = true, .is_active = true},
      {.name = "down", .hosts = {"10.0.0.2"}},
      {.name = "one", .is_active = true, .hosts = {"10.0.0.3", "10.0.0.4", "fd00::1"}},
      {.name = "two", .is_active = true, .hosts = {"10.0.0.5"}}};
  CHECK(obstacle_of(devices[0]).find("EFA") != std::string::npos);
  CHECK(obstacle_of(devices[1]).find("IPoIB") != std::string::npos);
  CHECK(usable_hosts(devices, false) ==
        std::vector<std::string>{"10.0.0.3", "10.0.0.5", "10.0.0.4"});
  CHECK(usable_hosts(devices, true).back() == "fd00::1");
}

TEST_CASE(
    "the budgets of a mount and of a store last for the connections that they are meant for") {
  for (const RingBudget budget : {RingBudget{64 * kMiB, 512}, RingBudget{2 * kGiB, 20'000}}) {
    uint64_t free_bytes = budget.all_bytes;
    CHECK(budget.ring_bytes(kMaxRingBytes, free_bytes, 0) > 2 * kMiB);
    size_t connections = 0;
    for (uint64_t needed = 0; needed <= free_bytes; ++connections) {
      free_bytes -= needed;
      needed = budget.ring_bytes(kMaxRingBytes, free_bytes, connections) +
               budget.ring_bytes(kRequestRingBytes, free_bytes, connections);
    }
    CHECK(connections > budget.least_connections);
  }
}

}  // namespace stokefs::rdma
