#include "tests/simulation/swarm.h"

#include <cmath>
#include <fstream>

#include "client/peer/source_chain.h"
#include "client/read/file_reader.h"
#include "fs/dataset/memory_plan.h"
#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"
#include "tests/simulation/machine/trace.h"
#include "tests/simulation/servers.h"
#include "transfer/stage/stage.h"

namespace stokefs::simulation {
namespace {

// Every node's copy passes through this one process.
constexpr uint64_t kWeightsBytes = 8 * kMiB;
constexpr uint64_t kLoadReadBytes = 128 * kKiB;

constexpr uint64_t kPoolBytesPerS = 100 * kMiB;
constexpr uint64_t kLinkBytesPerS = 1 * kGiB;
constexpr MemoryPlan kNodeMemory = MemoryPlan::of(1 * kGiB, false);

constexpr double kMostCopies = 3;
constexpr double kMostCopiesSent = 4;

struct Load {
  size_t nodes = 0;
  Duration began{};
  Duration ended{};
  size_t loaded = 0;
  size_t counted = 0;
  uint64_t store_bytes = 0;
  uint64_t most_sent_bytes = 0;
  size_t index_fetches = 0;  // From the metadata service.

  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(ended - began).count();
  }
};

double copies(uint64_t bytes) {
  return static_cast<double>(bytes) / kWeightsBytes;
}

void read_weights(Cluster& cluster, FileReader& reader, OpenVersion& version,
                  std::string_view weights) {
  const Deadline deadline = Clock::now() + kLongPatience;
  const auto file = must(cluster.loop().await<stokefs::Node>([&](auto done) {
    version.index->query([](IndexView& view) { return view.resolve("weights"); }, deadline, done);
  }),
                         "find the file");
  for (uint64_t offset = 0; offset < weights.size();) {
    const auto parts = must(cluster.loop().await<std::vector<Buffer>>([&](auto done) {
      reader.read(version, {file, offset, kLoadReadBytes, false, deadline}, done);
    }),
                            "read the file");
    for (const Buffer& part : parts) {
      if (text_of(part.bytes()) != weights.substr(offset, part.size())) {
        violation("wrong swarm: the bytes at {} are not what was staged", offset);
      }
      offset += part.size();
    }
  }
}

// It is mounted before the load begins, and stays for the others after its own has ended.
void load_as_a_node(ClusterFile file, std::string_view weights, Load& load) {
  file.credential.self.job = fmt::format("slurm:{}", load.nodes);
  const auto cluster = must(Cluster::connect(file, kLongPatience), "mount");
  SegmentCache segments(kNodeMemory.index_bytes);
  const peer::Options options{file.credential, kLongPatience,
                              MemoryPlan::peer_bytes(kNodeMemory.index_bytes),
                              std::bind_front(&SegmentCache::lend, &segments)};
  peer::SourceChain sources(*cluster, {.peers = options});
  FileReader reader(cluster->loop(), sources.source(), kNodeMemory.fetched_bytes, nullptr);
  cluster->loop().run_for(load.began - now());

  OpenVersion version{.index = sources.open(segments, cluster->catalog().versions.back())};
  read_weights(*cluster, reader, version, weights);
  load.ended = now();
  for (++load.loaded; load.loaded < load.nodes;) {
    cluster->loop().run_for(100ms);
  }
  const peer::Counts counts = sources.peers()->counts();
  load.store_bytes += cluster->stores().counts().bytes;
  load.most_sent_bytes = std::max(load.most_sent_bytes, counts.served_bytes);
  load.index_fetches += counts.index_bytes == 0 ? 1 : 0;
}

Load run_load(World& world, size_t nodes, std::string_view weights) {
  Load load{.nodes = nodes, .began = now() + 1s};
  std::vector<const Node*> started;
  while (started.size() < nodes) {
    Host& host = world.add_host(fmt::format("node{}", world.hosts.size()));
    host.sent_bytes_per_s = kLinkBytesPerS;
    host.drift_per_thousand = 0;
    started.push_back(&world.add_node(
        host.name, host, [&] { load_as_a_node(world.dataset_reader, weights, load); }));
  }
  for (const Node* node : started) {
    World::await_finish(*node);
  }
  fmt::print(
      "{} nodes: {:.3f} s, {:.2f} copies from the store, at most {:.2f} sent by one node, and {} "
      "of the index from the metadata service\n",
      nodes, load.seconds(), copies(load.store_bytes), copies(load.most_sent_bytes),
      load.index_fetches);
  if (copies(load.store_bytes) > kMostCopies || copies(load.most_sent_bytes) > kMostCopiesSent ||
      static_cast<double>(load.index_fetches) > kMostCopies) {
    violation("wrong swarm: {} nodes have taken too many copies from one place", nodes);
  }
  return load;
}

}  // namespace

void run_swarm(uint64_t seed, const Path& folder, size_t nodes) {
  seed_random(seed);
  begin_trace(folder, false);
  World world(folder);
  Process tester{.name = "tester", .host = &world.add_host("tester"), .id = 1};
  begin_simulation(tester);
  start_servers(world, {.stores = 1, .replicas = 1, .store_bytes_per_s = kPoolBytesPerS});
  world.leader->host->sent_bytes_per_s = kLinkBytesPerS;

  const std::string weights = any_bytes(kWeightsBytes);
  std::filesystem::create_directories(folder / "source");
  std::ofstream(folder / "source/weights") << weights;
  TracedProgress progress;
  must(stage(world.cluster, {.sources = {folder / "source"}, .name = "model"}, progress), "stage");
  world.dataset_reader = grant_reading(world, "model");

  const Load first = run_load(world, std::max<size_t>(nodes / 100, 2), weights);
  for (const size_t more : {std::max<size_t>(nodes / 10, 2), nodes}) {
    const double growth = std::log(more) / std::log(first.nodes);
    if (run_load(world, more, weights).seconds() > first.seconds() * growth) {
      violation("wrong swarm: the time grows faster than the logarithm of the nodes");
    }
  }
  end_as_passed();
}

void count_sharing(const peer::Counts& counts, std::string_view what) {
  for (const auto& [number, name] : {std::pair(counts.fetched.bytes, "got data from peers"),
                                     {counts.index_bytes, "got an index from peers"},
                                     {counts.fetched.failures, "went around a peer"}}) {
    if (number > 0) {
      count(fmt::format("mounts of {} that {}", what, name));
    }
  }
}

}  // namespace stokefs::simulation
