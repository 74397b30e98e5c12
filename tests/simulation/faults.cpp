#include "tests/simulation/faults.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <set>

#include "client/cluster.h"
#include "store/server/identity.h"
#include "tests/simulation/machine/network.h"
#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"
#include "tests/simulation/machine/trace.h"
#include "tests/simulation/servers.h"

namespace stokefs::simulation {
namespace {

class FaultInjector {
 public:
  explicit FaultInjector(World& world) : world_(world) {
    // A run that leaves some kinds out goes deeper with the others.
    while (kinds_.empty()) {
      std::ranges::copy_if(kKinds, std::back_inserter(kinds_), [](Kind) { return one_in(2); });
    }
  }

  void run_until(Duration end) {
    for (sleep_for(any_time(100ms, 4s)); now() < end; sleep_for(any_time(100ms, 4s))) {
      (this->*any_of(kinds_))();
    }
  }

 private:
  using Kind = void (FaultInjector::*)();

  // Long enough, at times, for stores to count as down and for leases to lapse.
  static Duration any_length() { return one_in(2) ? any_time(10ms, 2s) : any_time(2s, 16s); }

  static void announce(std::string_view kind, std::string_view place) {
    note("FAULT: {} {}", kind, place);
    count(fmt::format("faults: {}", kind));
  }

  // The metadata service has the most to get wrong.
  Node& any_node() { return one_in(4) ? *world_.leader : any_of(world_.nodes); }

  // Most of what can go wrong in a crash needs a sync to be under way, or just done.
  static void await_busy_moment(const Host& host) {
    if (host.disk != nullptr && one_in(2) && wait_on(host.disk, 2s)) {
      sleep_for(any_time(10us, 10ms));
    }
  }

  void stop_for_a_while(const std::vector<Node*>& nodes, bool is_power_cut) {
    for (Node* node : nodes) {
      node->has_fault = true;
      World::kill(*node, is_power_cut);
    }
    const bool hits_meta =
        is_power_cut && world_.metas.size() == 1 && std::ranges::count(nodes, world_.leader) > 0;
    if (hits_meta) {
      world_.meta_without_power.begin();
    }
    for (Host& host : world_.hosts) {
      if (is_power_cut && host.disk != nullptr &&
          std::ranges::count(nodes, &host, &Node::host) > 0) {
        host.disk->lose_power();
      }
    }
    sleep_for(any_length());
    for (Node* node : nodes) {
      note("starts {}", node->name);
      node->has_fault = false;
      world_.start(*node);
    }
    if (hits_meta) {
      world_.meta_without_power.end();
    }
  }

  void kill() {
    Node& node = any_node();
    await_busy_moment(*node.host);
    if (!node.has_fault) {
      announce("kill", node.name);
      stop_for_a_while({&node}, false);
    }
  }

  void cut_power() {
    const Host* host = any_node().host;
    const bool hits_all = one_in(5);
    await_busy_moment(*host);
    std::vector<Node*> nodes;
    for (Node& node : world_.nodes) {
      if (node.host == host || (hits_all && node.host->disk != nullptr)) {
        nodes.push_back(&node);
      }
    }
    if (std::ranges::none_of(nodes, &Node::has_fault)) {
      announce("power cut", hits_all ? host->name + " and all with disks" : host->name);
      stop_for_a_while(nodes, true);
    }
  }

  void pause() {
    Node& node = any_node();
    await_busy_moment(*node.host);
    if (std::exchange(node.has_fault, true)) {
      return;
    }
    announce("pause", node.name);
    node.process->is_paused = true;
    sleep_for(any_length());
    note("resumes {}", node.name);
    resume(*node.process);
    node.has_fault = false;
  }

  // A host loses all others or some, in both directions or in one.
  void partition() {
    const Host& host = *any_node().host;
    const bool loses_all = one_in(2);
    const bool cuts_outward = !one_in(4);
    const bool cuts_inward = !cuts_outward || !one_in(3);
    std::vector<std::pair<const Host*, const Host*>> links;
    for (const Host& other : world_.hosts) {
      const bool is_lost = &other != &host && (loses_all || one_in(2));
      if (is_lost && cuts_outward) {
        links.emplace_back(&host, &other);
      }
      if (is_lost && cuts_inward) {
        links.emplace_back(&other, &host);
      }
    }
    announce("partition", host.name);
    for (const auto& [from, to] : links) {
      cut_link(*from, *to);
    }
    sleep_for(any_length());
    note("mends the partition of {}", host.name);
    for (const auto& [from, to] : links) {
      mend_link(*from, *to);
    }
  }

  void delay_messages() {
    Host& host = *any_node().host;
    announce("slow network", host.name);
    host.extra_latency = any_time(5ms, 2s);
    sleep_for(any_length());
    host.extra_latency = {};
  }

  void break_connections() {
    Host& host = *any_node().host;
    announce("breaking connections", host.name);
    host.breaks_connections = true;
    sleep_for(any_length());
    host.breaks_connections = false;
  }

  void garble() {
    Host& host = *any_of(world_.nodes).host;
    if (!host.has_peers) {
      return;
    }
    announce("wrong peer", host.name);
    host.garbles = true;
    sleep_for(any_length());
    host.garbles = false;
  }

  void step_clock() {
    Host& host = *any_node().host;
    announce("step of the time of day", host.name);
    host.wall_clock_error = any_time(1ms, 1h) * (one_in(2) ? 1 : -1);
  }

  void fill_disk() {
    const Host& host = *any_node().host;
    if (host.disk == nullptr || std::exchange(host.disk->is_full, true)) {
      return;
    }
    announce("full disk", host.name);
    // A full target or disk cache is no reason for a call to fail.
    const bool is_server = std::ranges::count(world_.metas, &host, &Node::host) > 0 ||
                           std::ranges::count(world_.stores, &host, &Node::host) > 0;
    if (is_server) {
      world_.full_disk.begin();
    }
    sleep_for(any_length());
    note("makes room on {}", host.name);
    host.disk->is_full = false;
    if (is_server) {
      world_.full_disk.end();
    }
  }

  // The durable copies of a blob that the metadata service knows of.
  std::vector<Path> recorded_copies(const Id& blob, const Path& place) {
    const auto cluster = must(Cluster::open(world_.cluster), "open the cluster");
    const auto located = cluster->meta().ask(meta_rpc::kLocate, {.blobs = {blob}}, 1s);
    std::vector<Path> copies;
    for (const Node* store : world_.stores) {
      Disk& disk = *store->host->disk;
      const Id id = must(StoreIdentity::load(disk.root()), "read a store's identity").store;
      if (located && std::ranges::count(located->blobs.at(0).stores, id) > 0 &&
          disk.is_durable(disk.root() / place)) {
        copies.push_back(disk.root() / place);
      }
    }
    return copies;
  }

  // A blob is damaged only once, and only if it has another copy, so that none may be lost.
  void damage_blob() {
    const Node& store = *any_of(world_.stores);
    const std::vector<Path> files = blob_files(store);
    if (files.empty()) {
      return;
    }
    const Path place = any_of(files).lexically_relative(store.host->disk->root());
    const Id blob = Id::from_hex(place.filename().native()).value_or(Id());
    const std::vector<Path> copies = recorded_copies(blob, place);
    if (copies.size() < 2 || !damaged_.insert(blob).second) {
      return;
    }
    const Path& copy = any_of(copies);
    const uint64_t size = std::filesystem::file_size(copy);
    if (size == 0) {
      violation("the blob {} has lost its bytes", copy.native());
    }
    const uint64_t offset = any_below(size);
    if (one_in(4)) {
      announce("lost blob", copy.native());
      std::filesystem::remove(copy);
    } else if (one_in(3)) {
      announce("blob cut short", copy.native());
      std::filesystem::resize_file(copy, offset);
    } else {
      announce("damaged blob", copy.native());
      const Fd file = must(open_file(copy, O_WRONLY), "open a blob");
      must(write_at(file.get(), bytes_of(any_bytes(1)), offset), "damage a blob");
    }
  }

  static constexpr std::array kKinds{
      &FaultInjector::kill,       &FaultInjector::cut_power,      &FaultInjector::pause,
      &FaultInjector::partition,  &FaultInjector::delay_messages, &FaultInjector::break_connections,
      &FaultInjector::step_clock, &FaultInjector::fill_disk,      &FaultInjector::damage_blob,
      &FaultInjector::garble};

  World& world_;
  std::vector<Kind> kinds_;
  std::set<Id> damaged_;
};

}  // namespace

void cause_faults(World& world, Duration time) {
  FaultInjector injector(world);
  const Duration end = now() + time;
  world.faults.begin();
  std::vector<pthread_t> threads(any_between(1, 4));
  for (pthread_t& thread : threads) {
    thread = start_thread(this_process(), [&] { injector.run_until(end); });
  }
  std::ranges::for_each(threads, join_thread);
  world.faults.end();
  note("the faults have stopped");
}

}  // namespace stokefs::simulation
