// A simulated computer, and the processes on it. Both last until the run ends. Only the thread
// whose turn it is may use them.
#pragma once

#include <sys/types.h>

#include <string>

#include "core/clock.h"

namespace stokefs::simulation {

class Disk;

// Every simulated process runs as this user, whoever runs the simulation.
constexpr uid_t kUserId = 1000;
constexpr gid_t kGroupId = 1000;

struct Host {
  std::string name;
  uint32_t address = 0;  // IPv4, in the host's byte order.
  Disk* disk = nullptr;  // Without one, its files take no time and have no faults.

  Duration uptime_at_start{};
  Duration wall_clock_error{};
  int64_t drift_per_thousand = 0;

  Duration extra_latency{};
  bool breaks_connections = false;

  bool has_peers = false;
  bool garbles = false;  // What it sends to its peers.

  uint64_t sent_bytes_per_s = 0;  // 0 for no limit.
  Duration sending_until{};
};

struct Process {
  std::string name;
  Host* host = nullptr;
  pid_t id = 0;
  bool is_paused = false;
  bool is_dead = false;
};

}  // namespace stokefs::simulation
