#include "tests/simulation/servers.h"

#include <algorithm>

#include "client/cluster.h"
#include "meta/server/meta_service.h"
#include "store/server/store_service.h"
#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"
#include "tests/simulation/machine/trace.h"

namespace stokefs::simulation {
namespace {

constexpr Duration kRestartPause = 1s;
constexpr Duration kScrubInterval = 240s;

ListenOptions listening_on(const Host& host) {
  return {.listen = {.host = fmt::format("198.18.0.{}", host.address & 0xFFU), .port = 7000}};
}

// A server that cannot start on a full disk is started again, as by systemd.
void bear_failed_start(const World& world, Duration began, const Error& error) {
  if (!world.full_disk.has_held_since(began)) {
    violation("the server cannot start: {}", error.message);
  }
  note("cannot start: {}", error.message);
  sleep_for(kRestartPause);
}

void serve_metadata(World& world, MetaOptions options) {
  while (true) {
    const Duration began = now();
    const auto loop = must(EventLoop::create(), "make a loop");
    TcpTransport transport(*loop);
    const auto started = MetaService::start(transport, options);
    if (!started && started.error().code == Errc::damaged && !options.recover &&
        world.meta_without_power.has_held_since(0s)) {
      note("uses --recover, as it is told to: {}", started.error().message);
      count("starts with --recover");
      options.recover = true;
      continue;
    }
    if (!started) {
      bear_failed_start(world, began, started.error());
      continue;
    }
    options.recover = false;
    const MetaService& service = **started;
    world.cluster = {.meta = service.cluster_file().meta,
                     .credential = service.cluster_file().credential};
    wake_all(&world.cluster);
    loop->run_until([&] { return service.failure() || service.wants_restart(); });
    if (const auto& failure = service.failure()) {
      violation("the server has stopped: {}", failure->message);
    }
  }
}

void serve_blobs(const World& world, const StoreOptions& options) {
  while (true) {
    const Duration began = now();
    const auto loop = must(EventLoop::create(), "make a loop");
    Transports transports(*loop, {.choice = TransportChoice::tcp});
    const auto started = StoreService::start(transports, world.cluster, options);
    if (!started) {
      bear_failed_start(world, began, started.error());
      continue;
    }
    const StoreService& service = **started;
    loop->run_until([&] { return service.failure().has_value(); });
    violation("the server has stopped: {}", service.failure().value_or(Error()).message);
  }
}

}  // namespace

void start_servers(World& world, const PoolShape& shape) {
  Host& meta_host = world.add_host("meta");
  world.add_disk(meta_host);
  const MetaOptions meta{.directory = meta_host.disk->root(),
                         .network = listening_on(meta_host),
                         .replicas = shape.replicas,
                         .repair_after = any_time(1s, 30s),
                         .mount_lease = any_time(3s, 30s),
                         .encrypts = shape.encrypts};
  world.meta = &world.add_node("meta", meta_host, [&world, meta] { serve_metadata(world, meta); });
  world.meta->is_daemon = true;
  wait_on(&world.cluster);

  note("{} stores, {} for datasets, TLS {}, a mount's lease of {} ms", shape.stores,
       meta.replicas == 1 ? "one copy" : "two copies", world.cluster.credential.encrypts,
       meta.mount_lease / 1ms);
  while (world.stores.size() < shape.stores) {
    Host& host = world.add_host(fmt::format("store{}", world.stores.size()));
    world.add_disk(host);
    const StoreOptions store{.directory = host.disk->root(),
                             .network = listening_on(host),
                             .capacity = shape.store_capacity,
                             .max_bytes_per_s = shape.store_bytes_per_s,
                             .scrub_interval = kScrubInterval};
    world.stores.push_back(
        &world.add_node(host.name, host, [&world, store] { serve_blobs(world, store); }));
    world.stores.back()->is_daemon = true;
  }
  await_stores(world);
}

void await_stores(const World& world) {
  const auto cluster = must(Cluster::open(world.cluster), "open the cluster");
  cluster->watcher().watch();
  cluster->loop().run_until([&] {
    return std::cmp_equal(
        std::ranges::count(cluster->catalog().stores, true, &wire::StoreInfoData::up),
        world.stores.size());
  });
}

ClusterFile grant_reading(const World& world, const std::string& name) {
  const wire::GrantData grant{.id = Id::random(), .reads = {name}};
  const auto cluster = must(Cluster::open(world.cluster), "open the cluster");
  must(cluster->meta().ask(meta_rpc::kGrant, grant, kLongPatience), "grant");
  return {world.cluster.meta, world.cluster.credential.narrowed(grant.id, 0)};
}

std::vector<Path> blob_files(const Node& store) {
  std::vector<Path> files;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(store.host->disk->root() / "blobs")) {
    if (entry.is_regular_file()) {
      files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace stokefs::simulation
