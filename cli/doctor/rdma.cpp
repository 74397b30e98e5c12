#include "cli/doctor/rdma.h"

#include <fmt/ranges.h>

#include "transport/rdma/devices.h"
#include "transport/rdma/rdma_transport.h"

namespace stokefs {
namespace {

constexpr Duration kSelfConnectionTime = 6s;

Result<void> send_to_self(RdmaTransport& transport, const std::string& host) {
  std::optional<Result<void>> outcome;
  const Channel::Handlers handlers{
      .message = [&](const Message&) { outcome.emplace(); },
      .closed = [&](const Error& error) { outcome = outcome.value_or(error); }};
  std::unique_ptr<Channel> accepted;
  const auto listener = TRY(transport.listen({.host = host}, [&](std::unique_ptr<Channel> channel) {
    accepted = std::move(channel);
    accepted->start(handlers);
  }));
  const std::unique_ptr<Channel> dialled = transport.connect(listener->address());
  dialled->start(handlers);
  dialled->send({.body = "doctor"});
  Timer limit(transport.loop());
  limit.start(kSelfConnectionTime, [] {});
  transport.loop().run_until([&] { return outcome || !limit.running(); });
  return outcome.value_or(fail(Errc::timed_out, "it is silent"));
}

Finding examine_device(RdmaTransport& transport, const rdma::Device& device) {
  const std::string check = "RDMA " + device.name;
  if (const std::string obstacle = rdma::obstacle_of(device); !obstacle.empty()) {
    return {check, Finding::State::note, "cannot be used: " + obstacle};
  }
  if (const Result<void> sent = send_to_self(transport, device.hosts.front()); !sent) {
    return {check, Finding::State::note,
            fmt::format("cannot connect to itself at {}: {}", device.hosts.front(),
                        sent.error().message)};
  }
  return {
      check, Finding::State::ok,
      fmt::format("has carried a message to itself; it is at {}", fmt::join(device.hosts, ", "))};
}

}  // namespace

std::vector<Finding> examine_rdma() {
  const auto loop = EventLoop::create_epoll();
  const auto transport = loop ? RdmaTransport::open(**loop, {}) : loop.error();
  const auto devices = transport ? rdma::list_devices() : transport.error();
  if (!devices) {
    return {{"RDMA", Finding::State::note, "data moves over TCP: " + devices.error().message}};
  }
  std::vector<Finding> findings;
  for (const rdma::Device& device : *devices) {
    findings.push_back(examine_device(**transport, device));
  }
  return findings;
}

}  // namespace stokefs
