#include "client/volume/volume_link.h"

#include "tests/support/local_cluster.h"

namespace stokefs::scratch {

TEST_CASE("a mount goes on if the answer to its first join is lost for longer than its lease") {
  LocalCluster servers(60s, 500ms);
  servers.add_store();
  const VolumeData volume = servers.create_volume("volume");
  const auto loop = must(EventLoop::create());
  Clients clients(*loop, servers.file);
  VolumeLink link(clients, volume, Role::mount, 10s);

  // This stands for the request whose answer is lost, and the link's own is the repetition.
  must(servers.ask(kJoin, {.id = link.session(), .volume = volume.id, .host = "node"}));
  while (!must(servers.ask(kListVolumes, {.name = volume.name})).states.at(0).mounts.empty()) {
    servers.loop->run_for(meta_rpc::kTick);
  }

  std::optional<Result<void>> joined;
  std::optional<Result<InodeData>> root;
  link.join([&](const Result<void>& outcome) { joined = outcome; });
  link.call(kStat, {.inode = kRoot}, [&](const Result<InodeData>& inode) { root = inode; });
  while (!joined || !root) {
    loop->run_for(1ms);
    servers.loop->run_for(1ms);
  }
  CHECK(*joined);
  CHECK(must(*root).number == kRoot);
}

}  // namespace stokefs::scratch
