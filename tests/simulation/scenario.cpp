#include "tests/simulation/scenario.h"

#include "tests/simulation/dataset_work.h"
#include "tests/simulation/drain_work.h"
#include "tests/simulation/faults.h"
#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"
#include "tests/simulation/machine/trace.h"
#include "tests/simulation/on_demand_work.h"
#include "tests/simulation/servers.h"
#include "tests/simulation/volume_work.h"

namespace stokefs::simulation {
namespace {

constexpr Duration kFaultTime = 20s;
constexpr Duration kLongestPhase = 300s;

// Fails the run unless it is destroyed in time.
class TimeLimit {
 public:
  explicit TimeLimit(const std::string& goal) {
    note("waits for {}", goal);
    schedule(kLongestPhase, lifetime_.guard([goal] {
      violation("no progress: it has waited {} s for {}", kLongestPhase / 1s, goal);
    }));
  }

 private:
  Lifetime lifetime_;
};

size_t any_number_of_services() {
  return one_in(3) ? any_between(2, 3) : 1;
}

void finish_work(World& world) {
  world.is_ending = true;
  for (const Node& node : world.nodes) {
    if (!node.is_daemon) {
      const TimeLimit limit(node.name + " to finish");
      World::await_finish(node);
    }
  }
}

// A copy that the metadata service does not know of is found by the store's next scrub.
void check_that_space_returns(const World& world) {
  const Duration end = now() + kLongestPhase;
  for (Duration pause = 500ms;; pause = std::min<Duration>(2 * pause, 8s)) {
    sleep_for(pause);
    std::vector<Path> left;
    for (const Node* store : world.stores) {
      std::ranges::move(blob_files(*store), std::back_inserter(left));
    }
    if (left.empty()) {
      return;
    }
    if (now() > end) {
      violation("leaked space: {} blobs are left, such as {}", left.size(), left.front().native());
    }
  }
}

void run_on_demand(World& world) {
  const PoolShape shape{.stores = any_between(2, 3),
                        .replicas = static_cast<uint8_t>(any_between(1, 2)),
                        .encrypts = one_in(10),
                        .metadata_services = any_number_of_services(),
                        .store_capacity = any_between(6 * kMiB, 16 * kMiB)};
  {
    const TimeLimit limit("the cluster to start");
    start_servers(world, shape);
    world.dataset_reader = one_in(2) ? grant_reading(world, kDatasetName) : world.cluster;
    start_on_demand_work(world, shape.store_capacity.value_or(0));
  }
  cause_faults(world, kFaultTime);
  finish_work(world);
  const TimeLimit limit("the last checks");
  check_and_remove_on_demand(world);
}

}  // namespace

void run_scenario(uint64_t seed, const Path& folder, bool prints_trace) {
  seed_random(seed);
  begin_trace(folder, prints_trace);
  World world(folder);
  Process tester{.name = "tester", .host = &world.add_host("tester"), .id = 1};
  begin_simulation(tester);

  world.has_peers = one_in(3);
  if (one_in(8)) {
    run_on_demand(world);
    check_that_space_returns(world);
    end_as_passed();
  }
  const bool has_dataset = one_in(2);
  Host* drain_host = one_in(2) ? &add_target(world) : nullptr;
  scratch::VolumeData volume;
  {
    const TimeLimit limit("the cluster to start");
    PoolShape shape{.stores = any_between(2, 4),
                    .replicas = static_cast<uint8_t>(one_in(4) ? 1 : 2),
                    .encrypts = one_in(10),
                    .metadata_services = any_number_of_services()};
    // Mounts share only while the stores are short of bandwidth, or slow.
    if (world.has_peers && !one_in(4)) {
      shape.store_bytes_per_s = any_size(20 * kMiB, 400 * kMiB);
    }
    start_servers(world, shape);
    world.dataset_reader = one_in(2) ? grant_reading(world, kDatasetName) : world.cluster;
    volume = make_volume(world);
  }
  start_mounts(world, volume);
  if (drain_host != nullptr) {
    start_drainers(world, *drain_host);
  }
  if (has_dataset) {
    start_stager_and_readers(world);
  }
  cause_faults(world, kFaultTime);
  const bool loses_drainers = drain_host != nullptr && one_in(2);
  if (loses_drainers) {
    lose_drainers(world, *drain_host);
  }
  finish_work(world);
  {
    const TimeLimit limit("the last checks");
    check_volume(world, volume);
    if (drain_host != nullptr) {
      if (!loses_drainers) {
        drain_to_the_end(world, *drain_host);
      }
      check_restore(world);
    }
    if (has_dataset) {
      check_and_remove_dataset(world);
    }
    empty_volume(world, volume);
  }
  check_that_space_returns(world);
  end_as_passed();
}

}  // namespace stokefs::simulation
