#include <sys/stat.h>

#include "client/volume/directory_cache.h"
#include "meta/volume/directory_leases.h"
#include "tests/support/support.h"

namespace stokefs::scratch {
namespace {

constexpr Deadline kStart(1h);
constexpr uint64_t kFolder = 7;

InodeData folder(uint64_t changed, uint64_t entries) {
  return {.number = kFolder, .mode = S_IFDIR, .links = 2, .changed = changed, .entries = entries};
}

struct Client {
  // One that is sent and answered at that time.
  void call(DirectoryCache::Visit visit, const InodeData& leased, uint64_t before, Duration at) {
    visit.sent = kStart + at;
    cache.begin(visit);
    cache.end(visit, {.leased = {leased}, .changed_before = {before}}, visit.sent);
  }

  std::string answer(const PlaceData& place, Duration at) {
    const auto known = cache.find(place, kStart + at);
    if (!known) {
      return "unknown";
    }
    return *known ? fmt::format("stamp {}", (*known)->changed) : "missing";
  }

  DirectoryCache cache;
};

DirectoryCache::Visit looking() {
  return DirectoryCache::visit_of(kStat, {.inode = kRoot, .name = "folder"});
}

DirectoryCache::Visit making(const std::string& name) {
  return DirectoryCache::visit_of(kMake, {.parent = kFolder, .name = name});
}

}  // namespace

TEST_CASE("a client stops trusting a lease before the service ends it") {
  Client client;
  client.call(looking(), folder(10, 5), 10, 0ms);
  CHECK(client.answer({.inode = kRoot, .name = "folder"}, 1ms) == "stamp 10");
  CHECK(client.answer({.inode = kFolder, .name = "file"}, 1ms) == "unknown");
  CHECK(client.answer({.inode = kFolder}, kDirectoryLease - 1ms) == "unknown");
  CHECK(client.answer({.inode = kRoot, .name = "folder"}, kDirectoryLease - 1ms) == "unknown");
}

TEST_CASE("a reply that a client's own change has overtaken is not kept") {
  Client client;
  DirectoryCache::Visit late = GENERATE(looking(), DirectoryCache::visit_of(kRename, {}));
  DirectoryCache::Visit change = GENERATE(making("file"), DirectoryCache::visit_of(kRename, {}),
                                          DirectoryCache::visit_of(kSet, {.inode = kFolder}));
  client.call(looking(), folder(10, 5), 10, 0ms);
  late.sent = change.sent = kStart + 1ms;
  client.cache.begin(late);
  client.cache.begin(change);
  CHECK(client.answer({.inode = kFolder}, 1ms) == "unknown");
  client.cache.end(change, {}, kStart + 2ms);
  client.cache.end(late, {.leased = {folder(10, 5)}, .changed_before = {10}}, kStart + 3ms);
  CHECK(client.answer({.inode = kFolder}, 3ms) == "unknown");
}

TEST_CASE("names are known to be missing only while no other client has changed the directory") {
  Client client;
  client.call(looking(), folder(10, 0), 10, 0ms);
  client.call(making("one"), folder(11, 1), 10, 1s);
  CHECK(client.answer({.inode = kFolder, .name = "one"}, 1s) == "unknown");
  CHECK(client.answer({.inode = kFolder, .name = "two"}, 1s) == "missing");
  CHECK(client.answer({.inode = kFolder, .name = std::string(256, 'x')}, 1s) == "unknown");
  CHECK(client.answer({.inode = kFolder, .name = "two"}, 2s) == "unknown");
  client.call(making("three"), folder(13, 3), 12, 3s);
  CHECK(client.answer({.inode = kFolder, .name = "two"}, 3s) == "unknown");
}

TEST_CASE("a change waits for others' leases, and its directory is then not leased for a while") {
  const TempDir root;
  const auto database = must(Database::open(root.path()));
  Transaction one(*database, {});
  one.note(folder(10, 0));
  Transaction other = one;
  one.session = Id::random();
  other.session = Id::random();
  DirectoryLeases leases(kStart);
  CHECK(leases.claim(one, kStart) == kStart + kDirectoryLease);

  const Deadline now = kStart + 1s;
  CHECK(leases.grant(one, now).size() == 1);
  CHECK(leases.claim(one, now) <= now);
  CHECK(leases.grant(other, now + 1ms).size() == 1);
  CHECK(leases.grant(one, now + 2ms).size() == 1);
  leases.forget_ended(now + 3ms);
  CHECK(leases.claim(one, now + 3ms) == now + 1ms + kDirectoryLease);
  CHECK(leases.claim(other, now + 3ms) == now + 2ms + kDirectoryLease);
  CHECK(leases.grant(one, now + 1s).empty());
  CHECK(leases.grant(one, now + 1min).size() == 1);
}

}  // namespace stokefs::scratch
