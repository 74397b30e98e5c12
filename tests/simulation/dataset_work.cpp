#include "tests/simulation/dataset_work.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "client/tree_reader.h"
#include "meta/protocol/dataset_name.h"
#include "tests/simulation/dataset_mount.h"
#include "tests/simulation/library_client.h"
#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"
#include "tests/simulation/machine/trace.h"
#include "tests/simulation/servers.h"
#include "transfer/stage/stage.h"

namespace stokefs::simulation {
namespace {

constexpr uint64_t kKeptVersions = 2;

// A mount fetches groups only among many small files, and reads ahead only in a large one.
std::vector<std::pair<std::string, uint64_t>> any_new_files() {
  std::vector<std::pair<std::string, uint64_t>> sizes;
  for (uint64_t left = any_size(1, 8); left > 0; --left) {
    const uint64_t size = one_in(16) ? any_size(500 * kKiB, 6 * kMiB) : any_size(1, 300 * kKiB) - 1;
    const uint64_t folder = any_below(3);
    sizes.emplace_back(fmt::format("{}/{}", folder, any_below(6)), size);
  }
  const uint64_t most_bytes = any_size(4 * kKiB, 256 * kKiB);
  for (uint64_t left = one_in(4) ? any_between(8, 48) : 0; left > 0; --left) {
    sizes.emplace_back(fmt::format("samples/{}", left), any_between(1, most_bytes));
  }
  return sizes;
}

// It never waits, so no kill can come between the source and the model.
void change_source(const Path& source, std::vector<FileTree>& trees) {
  FileTree tree = trees.empty() ? FileTree() : trees.back();
  for (const auto& [path, size] : any_new_files()) {
    const Path file = source / path;
    std::filesystem::create_directories(file.parent_path());
    if (tree.size() > 1 && one_in(5)) {
      tree.erase(path);
      std::filesystem::remove(file);
    } else {
      tree[path] = any_bytes(size);
      std::ofstream(file) << tree[path];
      set_time(file, trees.size());
    }
    set_time(file.parent_path(), trees.size());
  }
  set_time(source, trees.size());
  trees.push_back(std::move(tree));
}

Result<void> stage_source(World& world) {
  DatasetHistory& dataset = world.model.dataset;
  const Path source = world.folder / "source";
  if (dataset.attempted.empty() || !one_in(4)) {
    change_source(source, dataset.attempted);
  }
  const size_t tree = dataset.attempted.size() - 1;
  note("stages tree {}", tree);
  const StageOptions options{.sources = {source},
                             .name = kDatasetName,
                             .timeout = kLongPatience,
                             .jobs = any_between(1, 4)};
  TracedProgress progress;
  const Staged staged = TRY(stage(world.cluster, options, progress));
  note("has staged version {}", staged.version);
  count("stages that succeeded");
  const size_t earlier = dataset.published.try_emplace(staged.version, tree).first->second;
  if (dataset.attempted[earlier] != dataset.attempted[tree]) {
    violation("wrong dataset: two trees are version {}", staged.version);
  }
  return {};
}

Result<void> remove_versions_below(World& world, uint64_t number) {
  const auto cluster = TRY(Cluster::connect(world.cluster, kLongPatience));
  wire::RemoveRequestData request{.force = true};
  for (const wire::VersionInfoData& version : cluster->catalog().versions) {
    if (version.number < number) {
      request.versions.push_back(version.id);
    }
  }
  if (!request.versions.empty()) {
    note("removes the versions below {}", number);
    world.model.dataset.removing_below = std::max(world.model.dataset.removing_below, number);
    TRY(cluster->meta().ask(meta_rpc::kRemove, request, kLongPatience));
  }
  return {};
}

void stage_again_and_again(World& world) {
  while (!world.is_ending) {
    const Duration began = now();
    if (const Result<void> staged = stage_source(world)) {
      const uint64_t newest = world.model.dataset.published.rbegin()->first;
      must(remove_versions_below(world, minus_or_zero(newest + 1, kKeptVersions)),
           "remove versions");
    } else {
      const Errc code = staged.error().code;
      if ((code != Errc::timed_out && code != Errc::no_space && code != Errc::conflict) ||
          !world.faults.has_held_since(began - kFaultsLingerFor)) {
        violation("a stage has failed: {}", staged.error().message);
      }
      note("failed: {}", staged.error().message);
      count("stages that failed");
    }
    sleep_for(any_time(300ms, 8s));
  }
}

Result<std::vector<wire::VersionInfoData>> list_versions(World& world) {
  const DatasetHistory& dataset = world.model.dataset;
  const std::map<uint64_t, size_t> published = dataset.published;
  std::vector<wire::VersionInfoData> versions =
      TRY(Cluster::connect(world.cluster, kLongPatience))->catalog().versions;
  std::erase_if(versions, [](const auto& each) { return each.name != kDatasetName; });
  for (const auto& [number, tree] : published) {
    if (number >= dataset.removing_below &&
        std::ranges::count(versions, number, &wire::VersionInfoData::number) == 0) {
      violation("wrong dataset: version {} is lost", number);
    }
  }
  return versions;
}

Result<FileTree> read_as_get_does(const World& world, const wire::VersionInfoData& version) {
  const auto cluster = TRY(Cluster::connect(world.cluster, kLongPatience));
  FileTree seen;
  TracedProgress progress;
  TRY(read_tree(*cluster, {.version = version, .timeout = kLongPatience}, progress,
                [&](const TreePiece& piece) -> Result<void> {
                  if (is_file(piece.node.entry())) {
                    seen[piece.path] += text_of(TRY(Result(piece.data)).bytes());
                  }
                  return {};
                }));
  return seen;
}

// A version whose stage was not acknowledged may have any tree that was ever staged.
Result<void> check_version(World& world, const wire::VersionInfoData& version) {
  const bool uses_library = one_in(2);
  note("reads version {}{}", version.number, uses_library ? " with the library" : "");
  const Path cluster_file = world.metas.front()->host->disk->root() / kClusterFileName;
  const FileTree seen = TRY(uses_library ? read_with_library(cluster_file, label_of(version))
                                         : read_as_get_does(world, version));
  const DatasetHistory& dataset = world.model.dataset;
  const auto known = dataset.published.find(version.number);
  if (known == dataset.published.end() ? std::ranges::count(dataset.attempted, seen) == 0
                                       : dataset.attempted[known->second] != seen) {
    violation("wrong dataset: version {} is not what was staged", version.number);
  }
  count("reads of a version that succeeded");
  return {};
}

void read_again_and_again(World& world) {
  for (; !world.is_ending; sleep_for(any_time(200ms, 4s))) {
    const auto versions = must(list_versions(world), "list the versions");
    if (versions.empty()) {
      continue;
    }
    const wire::VersionInfoData& version = any_of(versions);
    const Duration began = now();
    const Result<void> outcome = check_version(world, version);
    // The library waits only 5 s to connect.
    if (outcome ||
        (outcome.error().code == Errc::timed_out && world.faults.has_held_since(began))) {
      continue;
    }
    if (version.number >= world.model.dataset.removing_below) {
      violation("a read of version {} has failed: {}", version.number, outcome.error().message);
    }
  }
}

}  // namespace

void set_time(const Path& path, size_t tree) {
  const timespec time{.tv_sec = static_cast<time_t>(tree)};
  STOKEFS_CHECK(utimensat(AT_FDCWD, path.c_str(), std::array{time, time}.data(), 0) == 0);
}

void start_stager_and_readers(World& world) {
  world.add_node("stager", world.add_host("stager"), [&world] { stage_again_and_again(world); });
  start_readers(world);
}

void start_readers(World& world) {
  world.add_node("reader", world.add_host("reader"), [&world] { read_again_and_again(world); });
  for (uint64_t left = world.has_peers ? any_between(2, 6) : 1; left > 0; --left) {
    Host& host = world.add_host(fmt::format("trainer{}", left));
    host.has_peers = world.has_peers;
    if (one_in(2)) {
      world.add_disk(host);
    }
    world.add_node(host.name, host, [&world] { read_as_a_mount(world); });
  }
}

void check_versions(World& world) {
  for (const wire::VersionInfoData& version : must(list_versions(world), "list the versions")) {
    if (version.number >= world.model.dataset.removing_below) {
      must(check_version(world, version), "read a version after the faults");
    }
  }
}

void check_and_remove_dataset(World& world) {
  check_versions(world);
  await_stores(world);  // A stage that lacks stores fails at once.
  must(stage_source(world), "stage after the faults");
  must(check_version(world, must(list_versions(world), "list the versions").back()),
       "read the last version");
  must(remove_versions_below(world, UINT64_MAX), "remove the versions");

  const auto cluster = must(Cluster::open(world.cluster), "open the cluster");
  wire::RemoveRequestData request{.force = true};
  for (const wire::UploadStateData& upload :
       must(cluster->meta().ask(meta_rpc::kListUploads, {}, kLongPatience), "list stages")
           .uploads) {
    request.versions.push_back(upload.id);
  }
  must(cluster->meta().ask(meta_rpc::kRemove, request, kLongPatience), "remove unfinished stages");
}

}  // namespace stokefs::simulation
