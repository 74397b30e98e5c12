// One run's hosts, the programs on them, and its model. It lasts until the run ends. Only the
// thread whose turn it is may use it.
#pragma once

#include <deque>

#include "client/progress.h"
#include "core/event_loop.h"
#include "tests/simulation/machine/disk.h"
#include "tests/simulation/machine/host.h"
#include "tests/simulation/model.h"
#include "transport/cluster_file.h"

namespace stokefs::simulation {

// Longer than any run's faults last, so that a call has no reason to time out.
constexpr Duration kLongPatience = 600s;

// The metadata service avoids a store that has failed for half a minute.
constexpr Duration kFaultsLingerFor = 35s;

constexpr const char* kDatasetName = "dataset";

// A program on a host, which is started again after each kill.
struct Node {
  std::string name;
  Host* host = nullptr;
  Action program;
  Process* process = nullptr;
  bool is_daemon = false;  // It never finishes.
  bool has_finished = false;
  bool has_fault = false;  // That keeps it from running. It is given no second one meanwhile.
};

// When something that may excuse a failure was last so.
class Condition {
 public:
  void begin() { ++causes_; }
  void end();
  [[nodiscard]] bool has_held_since(Duration time) const { return causes_ > 0 || ended_ >= time; }

 private:
  int causes_ = 0;
  Duration ended_ = Duration::min();
};

class World {
 public:
  explicit World(Path root) : folder(std::move(root)) {}

  Host& add_host(const std::string& name);
  void add_disk(Host& host);
  Node& add_node(const std::string& name, Host& host, Action program);  // And starts it.

  void start(Node& node);
  static void kill(Node& node, bool is_power_cut);
  static void await_finish(const Node& node);

  const Path folder;
  std::deque<Host> hosts;
  std::deque<Node> nodes;
  std::vector<Node*> metas;  // Several share an etcd.
  Node* leader = nullptr;    // The last that has begun to serve.
  std::vector<Node*> stores;
  ClusterFile cluster;
  ClusterFile dataset_reader;  // The same, or a grant.
  Path target;                 // Of the volume. Empty if it does not drain.
  bool has_peers = false;
  Model model;

  Condition faults;
  Condition full_disk;
  Condition meta_without_power;  // Of one that is alone.
  bool is_ending = false;        // Programs that give work finish what they have begun, and return.

 private:
  std::deque<Disk> disks_;
  std::deque<Process> processes_;
};

// Puts a command's warnings in the trace.
class TracedProgress final : public Progress {
 public:
  void counting(uint64_t /*files*/) override {}
  void advanced(uint64_t /*done_bytes*/, uint64_t /*total_bytes*/) override {}
  void warn(std::string_view message) override;
};

}  // namespace stokefs::simulation
