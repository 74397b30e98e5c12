#include "tests/simulation/world.h"

#include "tests/simulation/machine/network.h"
#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"
#include "tests/simulation/machine/trace.h"

namespace stokefs::simulation {

void Condition::end() {
  --causes_;
  ended_ = now();
}

Host& World::add_host(const std::string& name) {
  Host& host = hosts.emplace_back(Host{.name = name, .uptime_at_start = any_time(60s, 1000h)});
  // Leases count on clocks whose rates differ by less than a tenth.
  constexpr int64_t kMostDrift = 30;
  if (one_in(3)) {
    host.drift_per_thousand = static_cast<int64_t>(any_between(0, 2 * kMostDrift)) - kMostDrift;
    host.wall_clock_error = any_time(1ms, 1h) * (one_in(2) ? 1 : -1);
  }
  attach_to_network(host);
  return host;
}

void World::add_disk(Host& host) {
  host.disk = &disks_.emplace_back(folder / host.name);
}

Node& World::add_node(const std::string& name, Host& host, Action program) {
  Node& node = nodes.emplace_back(Node{.name = name, .host = &host, .program = std::move(program)});
  start(node);
  return node;
}

void World::start(Node& node) {
  constexpr pid_t kFirstId = 100;
  const pid_t id = kFirstId + static_cast<pid_t>(processes_.size());
  node.process = &processes_.emplace_back(Process{.name = node.name, .host = node.host, .id = id});
  start_thread(*node.process, [&node] {
    node.program();
    kill(node, false);
    node.has_finished = true;
    wake_all(&node);
  });
}

void World::kill(Node& node, bool is_power_cut) {
  node.process->is_dead = true;
  Socket::close_all(*node.process, is_power_cut);
}

void World::await_finish(const Node& node) {
  while (!node.has_finished) {
    wait_on(&node);
  }
}

void TracedProgress::warn(std::string_view message) {
  note("warning: {}", message);
}

}  // namespace stokefs::simulation
