// This host's RDMA devices, and the IP addresses by which rdma_cm reaches each.
#pragma once

#include <string>
#include <vector>

#include "core/result.h"

namespace stokefs::rdma {

struct Device {
  std::string name;
  bool has_reliable_connections = true;  // AWS's EFA has none.
  bool is_infiniband = false;
  bool is_active = false;          // One of its ports is.
  std::vector<std::string> hosts;  // Numeric, without loopback and link-local ones.
};

// It blocks for a moment. check_rdma() must have passed.
Result<std::vector<Device>> list_devices();

// Why connections cannot be made through it, with a remedy. Empty if they may.
std::string obstacle_of(const Device& device);

// Those of the devices that have no obstacle, each device's first before any device's second.
std::vector<std::string> usable_hosts(const std::vector<Device>& devices, bool with_ipv6);

}  // namespace stokefs::rdma
