#include "transport/rdma/devices.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <memory>

#include "transport/common/resolver.h"

namespace stokefs::rdma {
namespace {

Device describe_device(ibv_context* context) {
  Device device{.name = ibv_get_device_name(context->device),
                .has_reliable_connections = context->device->transport_type == IBV_TRANSPORT_IB ||
                                            context->device->transport_type == IBV_TRANSPORT_IWARP};
  ibv_device_attr attributes{};
  ibv_query_device(context, &attributes);
  for (uint8_t port = attributes.phys_port_cnt; port > 0; --port) {
    if (ibv_port_attr state{}; ibv_query_port(context, port, &state) == 0) {
      device.is_active |= state.state == IBV_PORT_ACTIVE;
      device.is_infiniband |= state.link_layer == IBV_LINK_LAYER_INFINIBAND;
    }
  }
  return device;
}

// Null if no RDMA device has that address.
ibv_context* device_at(SocketAddress address) {
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) != 0) {
    return nullptr;
  }
  ibv_context* device = rdma_bind_addr(id, address.get()) == 0 ? id->verbs : nullptr;
  rdma_destroy_id(id);
  return device;
}

bool reaches_other_hosts(const ifaddrs& interface) {
  if (interface.ifa_addr == nullptr || (interface.ifa_flags & IFF_LOOPBACK) != 0 ||
      (interface.ifa_flags & IFF_UP) == 0) {
    return false;
  }
  if (interface.ifa_addr->sa_family == AF_INET6) {
    return !IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<sockaddr_in6*>(interface.ifa_addr)->sin6_addr);
  }
  return interface.ifa_addr->sa_family == AF_INET;
}

}  // namespace

Result<std::vector<Device>> list_devices() {
  int count = 0;
  const std::unique_ptr<ibv_context*, void (*)(ibv_context**)> contexts(rdma_get_devices(&count),
                                                                        rdma_free_devices);
  if (!contexts || count == 0) {
    return fail(
        Errc::unsupported,
        "no RDMA device can be opened.\nInstall its driver (on Debian: ibverbs-providers).");
  }
  const std::span opened(contexts.get(), count);
  std::vector<Device> devices;
  std::ranges::transform(opened, std::back_inserter(devices), describe_device);

  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) {
    return os_error(errno, "cannot list the network interfaces");
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> interfaces(first, freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (!reaches_other_hosts(*each)) {
      continue;
    }
    SocketAddress address = SocketAddress::copy_of(each->ifa_addr);
    if (const auto owner = std::ranges::find(opened, device_at(address)); owner != opened.end()) {
      devices[owner - opened.begin()].hosts.push_back(address.numeric().host);
    }
  }
  return devices;
}

std::string obstacle_of(const Device& device) {
  if (!device.has_reliable_connections) {
    return "it has no reliable-connected queue pairs, which StokeFS needs. AWS's EFA is such a "
           "device.";
  }
  if (!device.is_active) {
    return "its link is down.\nSee the cable, and on InfiniBand that a subnet manager runs.";
  }
  if (device.hosts.empty() && device.is_infiniband) {
    return "it has no IPoIB address, by which connections are set up even though data does not use "
           "it.\nLoad the module ib_ipoib, and give its interface an IP address.";
  }
  return device.hosts.empty() ? "it has no IP address.\nGive its Ethernet interface one." : "";
}

std::vector<std::string> usable_hosts(const std::vector<Device>& devices, bool with_ipv6) {
  std::vector<std::pair<size_t, std::string>> ranked;
  for (const Device& device : devices) {
    size_t rank = 0;
    for (const std::string& host : device.hosts) {
      if (obstacle_of(device).empty() && (with_ipv6 || host.find(':') == std::string::npos)) {
        ranked.emplace_back(rank++, host);
      }
    }
  }
  std::ranges::sort(ranked);
  std::vector<std::string> hosts;
  std::ranges::transform(ranked, std::back_inserter(hosts),
                         [](const auto& each) { return each.second; });
  return hosts;
}

}  // namespace stokefs::rdma
