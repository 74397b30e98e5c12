#include "tests/simulation/servers.h"

#include <algorithm>

#include "client/cluster.h"
#include "meta/failover/meta_node.h"
#include "store/server/store_service.h"
#include "tests/simulation/etcd.h"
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

void watch_service(World& world, size_t number, const MetaNode& node, EventLoop& loop) {
  const auto is_over = [&] { return node.failure() || node.wants_restart(); };
  while (!is_over()) {
    const bool serves = node.service() != nullptr;
    if (serves && world.metas.size() > 1 && world.leader != world.metas[number]) {
      count("takeovers");
    }
    if (serves && std::exchange(world.leader, world.metas[number]) == nullptr) {
      world.cluster = node.cluster_file().held_with(node.cluster_file().credential);
      wake_all(&world.cluster);
    }
    loop.run_until([&] { return is_over() || serves != (node.service() != nullptr); });
  }
  if (const auto failure = node.failure()) {
    violation("the server has stopped: {}", failure->message);
  }
}

void serve_metadata(World& world, size_t number, MetaOptions options,
                    const FailoverOptions& failover) {
  while (true) {
    const Duration began = now();
    const auto loop = must(EventLoop::create(), "make a loop");
    TcpTransport transport(*loop);
    const auto started = MetaNode::start(transport, options, failover);
    if (!started && started.error().code == Errc::damaged && !options.recover &&
        (failover.etcd || world.meta_without_power.has_held_since(0s))) {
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
    watch_service(world, number, **started, *loop);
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
  MetaOptions meta{.replicas = shape.replicas,
                   .repair_after = any_time(1s, 30s),
                   .mount_lease = any_time(3s, 30s),
                   .encrypts = shape.encrypts};
  FailoverOptions failover{.etcd = shape.metadata_services > 1 ? start_etcd(world) : nullptr};
  for (size_t number = 0; number < shape.metadata_services; ++number) {
    Host& host = world.add_host(number == 0 ? "meta" : fmt::format("meta{}", number));
    world.add_disk(host);
    meta.directory = host.disk->root();
    meta.network = listening_on(host);
    world.metas.push_back(&world.add_node(host.name, host, [&world, number, meta, failover] {
      serve_metadata(world, number, meta, failover);
    }));
    world.metas.back()->is_daemon = true;
    if (number == 0) {
      wait_on(&world.cluster);
      failover.joined = world.cluster;
    } else {
      world.cluster.other_metas.push_back(meta.network.listen);
    }
  }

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
  return world.cluster.held_with(world.cluster.credential.narrowed(grant.id, 0));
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
