#include "client/volume/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "client/cluster.h"
#include "tests/support/instant_log.h"

namespace stokefs::scratch {
namespace {

// Makes a file, and then writes, locks, syncs, reads and closes it, all at once where it can.
class BusyClient {
 public:
  BusyClient(Cluster& cluster, const VolumeData& volume, const std::string& name)
      : link(std::make_unique<VolumeLink>(cluster.clients(), volume, Role::mount, 10s)),
        files(std::make_unique<FileSystem>(*link, 64 * kMiB)) {
    files->create({.parent = kRoot, .name = name, .mode = S_IFREG | 0600, .opens = true},
                  {.flags = O_RDWR}, [this](const Result<FileSystem::Opened>& opened) {
                    use(must(opened).inode.number, opened->handle);
                  });
  }

  std::unique_ptr<VolumeLink> link;
  std::unique_ptr<FileSystem> files;
  const std::string content = pattern(kMiB);
  std::string read_back;
  size_t answers = 0;
  bool is_done = false;

 private:
  void use(uint64_t inode, uint64_t handle) {
    const auto count = [this](const auto& outcome) {
      CHECK(outcome);
      ++answers;
    };
    files->write(handle, {.bytes = bytes_of(content)}, count);
    files->lock(
        handle, {.inode = inode, .kind = LockKind::exclusive}, false, [] { return false; }, count);
    files->sync(handle, count);
    files->read(handle, 0, content.size(), false,
                [this, handle](const Result<std::vector<Buffer>>& parts) {
                  ++answers;
                  for (const Buffer& part : must(parts)) {
                    read_back += text_of(part.bytes());
                  }
                  files->flush(handle, 0, 0, [this, handle](const Result<void>& flushed) {
                    is_done = static_cast<bool>(flushed);
                    files->release(handle);
                  });
                });
  }
};

}  // namespace

TEST_CASE("a volume's client that is destroyed at any moment gets no further callback") {
  const bool link_goes_too = GENERATE(false, true);
  LocalCluster servers;
  servers.add_store();
  const VolumeData volume = servers.create_volume("volume");
  const auto cluster = must(Cluster::open(servers.file));
  cluster->watcher().watch();
  const auto run_turn = [&] {
    cluster->loop().run_for(200us);
    servers.loop->run_for(200us);
  };

  for (size_t turns = 0;; turns += 1 + (turns / 8)) {
    BusyClient client(*cluster, volume, std::to_string(turns));
    for (size_t turn = 0; turn < turns && !client.is_done; ++turn) {
      run_turn();
    }
    const size_t answers = client.answers;
    client.files.reset();
    if (link_goes_too) {
      client.link.reset();
    }
    for (size_t turn = 0; turn < 50; ++turn) {
      run_turn();
    }
    REQUIRE(client.answers == answers);
    if (client.is_done) {
      CHECK(client.read_back == client.content);
      break;
    }
    REQUIRE(turns < 20000);
  }
}

TEST_CASE(
    "a fast writer's commits may wait for a leader's next transaction, but not past an fsync") {
  LocalCluster servers;
  std::vector<Action> delayed;
  size_t urgent = 0;
  const InstantLog log(servers, [&](const Action& send, ReplyUrgency urgency) {
    urgent += urgency == ReplyUrgency::now ? 1 : 0;
    if (urgency == ReplyUrgency::none) {
      delayed.push_back(send);
    } else {
      send();
    }
  });
  servers.add_store(64 * kGiB);
  for (size_t seen = 0; seen != urgent;) {  // Until the store's inventory is over.
    seen = urgent;
    servers.loop->run_for(50ms);
  }
  Clients clients(*servers.loop, servers.file);
  clients.stores().set_addresses(servers.catalog().stores);
  VolumeLink link(clients, servers.create_volume("volume"), Role::mount, 60s);
  FileSystem files(link, 128 * kMiB);
  EventLoop& loop = *servers.loop;
  const uint64_t handle =
      must(loop.await<FileSystem::Opened>([&](auto done) {
        files.create({.parent = kRoot, .name = "file", .mode = S_IFREG | 0600, .opens = true},
                     {.flags = O_RDWR}, done);
      })).handle;
  const std::string content = pattern(kMaxBlobBytes);
  // In bursts, so that it is a fast writer however slow the disk.
  uint64_t sent = 0;
  uint64_t accepted = 0;
  while (delayed.empty()) {
    REQUIRE(sent < 500);
    for (const uint64_t end = sent + 12; sent < end; ++sent) {
      files.write(handle, {.offset = sent * content.size(), .bytes = bytes_of(content)},
                  [&](const Result<void>& /*outcome*/) { ++accepted; });
    }
    while (accepted < sent) {
      loop.run_for(1ms);
    }
  }

  const size_t before = urgent;
  std::optional<Result<void>> synced;
  files.sync(handle, [&](const Result<void>& outcome) { synced = outcome; });
  must(clients.meta().ask(kListVolumes, {}, 60s));
  CHECK(urgent >= before + 2);  // One of them is the listing.
  std::exchange(delayed, {}).front()();
  while (!synced && delayed.empty()) {
    loop.run_for(1ms);
  }
  CHECK(delayed.empty());
  CHECK(synced.value_or(fail(Errc::timed_out, "a commit has been delayed")));
}

}  // namespace stokefs::scratch
