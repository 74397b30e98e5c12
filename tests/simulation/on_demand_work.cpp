#include "tests/simulation/on_demand_work.h"

#include <fstream>

#include "client/cluster.h"
#include "tests/simulation/dataset_mount.h"
#include "tests/simulation/dataset_work.h"
#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"
#include "tests/simulation/machine/trace.h"
#include "transfer/load/load.h"
#include "transfer/stage/stage.h"

namespace stokefs::simulation {
namespace {

constexpr const char* kRivalName = "rival";

FileTree make_source(const Path& source) {
  FileTree tree;
  for (uint64_t left = any_between(4, 40); left > 0; --left) {
    const uint64_t size = one_in(8) ? any_between(kMiB, 6 * kMiB) : any_size(1, 300 * kKiB);
    tree[fmt::format("{}/{}", left % 3, left)] = any_bytes(size);
  }
  for (const auto& [path, content] : tree) {
    std::filesystem::create_directories((source / path).parent_path());
    std::ofstream(source / path) << content;
    set_time(source / path, 0);
    set_time((source / path).parent_path(), 0);
  }
  set_time(source, 0);
  return tree;
}

void keep_loading(const World& world) {
  for (;; sleep_for(any_time(100ms, 3s))) {
    const auto loaded = loader::run(world.cluster, {.name = {.name = kDatasetName},
                                                    .jobs = any_between(1, 4),
                                                    .memory_bytes = any_size(kMiB, 32 * kMiB)});
    if (loaded) {
      count("loaders that saw their dataset complete");
      sleep_for(kLongPatience);
    } else {
      note("failed: {}", loaded.error().message);
    }
  }
}

// The loaders' pauses grow while it is away, so that counts as a fault.
void hide_source_now_and_then(World& world) {
  const Path source = world.folder / "source";
  const Path hidden = world.folder / "away";
  while (!world.is_ending) {
    sleep_for(any_time(100ms, 15s));
    if (std::filesystem::exists(hidden)) {
      continue;  // It was killed, and has started again.
    }
    note("takes the source away");
    world.faults.begin();
    std::filesystem::rename(source, hidden);
    schedule(any_time(10ms, 5s), [&world, source, hidden] {
      std::filesystem::rename(hidden, source);
      world.faults.end();
    });
    count("times that a source was away");
    sleep_for(6s);
  }
}

Result<void> remove_datasets(const World& world, bool takes_all) {
  const auto cluster = TRY(Cluster::connect(world.cluster, kLongPatience));
  wire::RemoveRequestData request{.force = true};
  for (const wire::VersionInfoData& version : cluster->catalog().versions) {
    if (takes_all || version.name == kRivalName) {
      request.versions.push_back(version.id);
    }
  }
  for (const auto& upload :
       TRY(cluster->meta().ask(meta_rpc::kListUploads, {}, kLongPatience)).uploads) {
    request.versions.push_back(upload.id);
  }
  TRY(cluster->meta().ask(meta_rpc::kRemove, request, kLongPatience));
  return {};
}

void crowd_out_now_and_then(World& world) {
  for (; !world.is_ending; sleep_for(any_time(1s, 20s))) {
    const Duration began = now();
    must(remove_datasets(world, false), "remove the rival");
    TracedProgress progress;
    const auto staged = stage(world.cluster,
                              {.sources = {world.folder / kRivalName},
                               .name = kRivalName,
                               .timeout = kLongPatience,
                               .jobs = 1},
                              progress);
    if (!staged && !world.faults.has_held_since(began - kFaultsLingerFor)) {
      violation("a stage has got no room from an on-demand dataset: {}", staged.error().message);
    }
    count("stages beside an on-demand dataset");
  }
}

}  // namespace

void start_on_demand_work(World& world, uint64_t pool_bytes) {
  const Path source = world.folder / "source";
  world.model.dataset.attempted = {make_source(source)};
  std::ofstream(world.folder / kRivalName) << any_bytes(any_between(1, pool_bytes / 4));
  set_time(world.folder / kRivalName, 0);
  TracedProgress progress;
  const Staged staged = must(
      stage(world.cluster,
            {.sources = {source}, .name = kDatasetName, .jobs = 1, .on_demand = true}, progress),
      "stage on demand");
  world.model.dataset.published[staged.version] = 0;
  for (uint64_t left = any_between(1, 2); left > 0; --left) {
    Host& host = world.add_host(fmt::format("loader{}", left));
    world.add_node(host.name, host, [&world] { keep_loading(world); }).is_daemon = true;
  }
  start_readers(world);
  if (one_in(2)) {
    world.add_node("rival", world.add_host("rival"), [&world] { crowd_out_now_and_then(world); });
  }
  if (one_in(2)) {
    world.add_node("archivist", world.add_host("archivist"),
                   [&world] { hide_source_now_and_then(world); });
  }
}

void check_and_remove_on_demand(World& world) {
  check_versions(world);
  world.model.dataset.removing_below = UINT64_MAX;
  must(remove_datasets(world, true), "remove the datasets");
}

}  // namespace stokefs::simulation
