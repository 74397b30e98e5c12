#include "tests/simulation/drain_work.h"

#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"
#include "tests/simulation/machine/trace.h"
#include "tests/simulation/servers.h"
#include "tests/simulation/volume_work.h"
#include "transfer/drain/create.h"
#include "transfer/drain/drain.h"
#include "transfer/drain/remove.h"

namespace stokefs::simulation {
namespace {

Content content_at(const Path& path) {
  auto content = read_small_file(path);
  if (!content && content.error().code == Errc::not_found) {
    return {};
  }
  return must(std::move(content), "read the target");
}

// What was acknowledged before a wait began is at the target from when the wait succeeds.
void check_target(const World& world) {
  Model::Contents seen;
  for (const auto& [path, history] : world.model.files) {
    seen[path] = content_at(world.target / path);
  }
  if (const std::string flaw = world.model.flaw_in_target(seen); !flaw.empty()) {
    violation("wrong target: {}", flaw);
  }
  for (const char* folder : kFolderNames) {
    for (const std::string& name : must(list_directory(world.target / folder), "list the target")) {
      if (!world.model.files.contains(fmt::format("{}/{}", folder, name))) {
        violation("wrong target: it has {}/{}", folder, name);
      }
    }
  }
}

Result<void> drain_and_check(World& world) {
  const Moment began = next_moment();
  note("waits for the drain");
  TracedProgress progress;
  TRY(drain::drain(world.cluster, {.volume = kVolumeName, .timeout = kLongPatience}, progress));
  note("has drained");
  count("waits for the drain that succeeded");
  world.model.drained = began;
  check_target(world);
  return {};
}

void wait_again_and_again(World& world) {
  // After a power cut, this finds out whether the target has kept what it was promised to have.
  if (std::filesystem::exists(world.target / kFolderNames.back())) {
    check_target(world);
  }
  while (!world.is_ending) {
    sleep_for(any_time(200ms, 8s));
    const Duration began = now();
    const Result<void> drained = drain_and_check(world);
    if (!drained &&
        !(drained.error().code == Errc::timed_out && world.faults.has_held_since(began))) {
      violation("a wait for the drain has failed: {}", drained.error().message);
    }
  }
}

void follow(const World& world) {
  TracedProgress progress;
  const auto drained = drain::drain(
      world.cluster, {.volume = kVolumeName, .follows = true, .timeout = kLongPatience}, progress);
  violation("the drainer has ended: {}", drained ? "with no error" : drained.error().message);
}

}  // namespace

Host& add_target(World& world) {
  Host& host = world.add_host("drain");
  world.add_disk(host);
  world.target = host.disk->root();
  return host;
}

void start_drainers(World& world, Host& host) {
  if (!one_in(3)) {
    world.add_node("follower", host, [&world] { follow(world); }).is_daemon = true;
  }
  world.add_node("waiter", host, [&world] { wait_again_and_again(world); });
}

void lose_drainers(World& world, Host& host) {
  // A round syncs several times before its commit, and several times after.
  for (uint64_t left = any_between(1, 16); left > 0 && wait_on(host.disk, 10s);) {
    --left;
  }
  sleep_for(any_time(10us, 10ms));
  const bool is_power_cut = one_in(2);
  note("FAULT: the drainers are gone for good{}", is_power_cut ? ", in a power cut" : "");
  count("faults: drainers gone for good");
  for (Node& node : world.nodes) {
    if (node.host == &host) {
      World::kill(node, is_power_cut);
      node.has_finished = true;
    }
  }
  if (is_power_cut) {
    host.disk->lose_power();
  }
}

void drain_to_the_end(World& world, Host& host) {
  World::await_finish(world.add_node(
      "waiter", host, [&world] { must(drain_and_check(world), "drain after the faults"); }));
}

void check_restore(World& world) {
  await_stores(world);  // A volume that lacks stores is refused at once.
  TracedProgress progress;
  const drain::CreateOptions options{.volume = {.name = "restored", .target = world.target},
                                     .restored_path = ""};
  const auto restored = must(drain::create_volume(world.cluster, options, progress), "restore");
  if (const std::string flaw = world.model.flaw_in_restore(read_files(world, restored.volume));
      !flaw.empty()) {
    violation("wrong restore: {}", flaw);
  }
  must(drain::remove_volume(world.cluster, restored.volume.name, true, progress),
       "remove the restored volume");
}

}  // namespace stokefs::simulation
