#include "client/peer/swarm.h"

#include "client/peer/sharing_policy.h"
#include "core/hash.h"
#include "tests/support/support.h"

namespace stokefs::peer {
namespace {

Id nth_id(uint64_t number) {
  return hash_of(memory_of(number));
}

std::vector<Member> some_members(size_t count) {
  std::vector<Member> members;
  while (members.size() < count) {
    members.push_back(
        {.id = nth_id(members.size()), .cache = nth_id(~members.size()), .cache_bytes = kGiB});
  }
  return members;
}

std::unique_ptr<Swarm> view_of(std::vector<Member> members, size_t own, size_t most_owners = 64) {
  const Member self = members.at(own);
  members.erase(members.begin() + static_cast<ptrdiff_t>(own));
  return std::make_unique<Swarm>(self, std::move(members), most_owners);
}

Id owner_in(const std::vector<Member>& members, size_t own, const Id& blob) {
  const auto view = view_of(members, own);
  const Member* owner = view->owner_of(blob);
  return owner == nullptr ? members[own].cache : owner->cache;
}

}  // namespace

TEST_CASE("a swarm's tree has one root, few children to a parent, and logarithmic depth") {
  const std::vector<Member> members = some_members(121);
  std::array<std::map<Id, size_t>, kTreeCount> children;
  std::array<std::set<Id>, kTreeCount> parents;
  std::array<size_t, kTreeCount> roots{};
  for (size_t own = 0; own < members.size(); ++own) {
    const auto view = view_of(members, own);
    for (size_t tree = 0; tree < kTreeCount; ++tree) {
      const Swarm::Place& place = view->place(tree);
      CHECK(place.parents.size() <= 5);
      if (place.parents.empty()) {
        ++roots.at(tree);
      } else {
        CHECK(++children.at(tree)[place.parents.front()->id] <= kFanOut);
      }
      if (place.children > 0) {
        parents.at(tree).insert(members[own].id);
      }
    }
  }
  for (size_t tree = 0; tree < kTreeCount; ++tree) {
    CHECK(roots.at(tree) == 1);
    CHECK(std::ranges::equal(parents.at(tree), children.at(tree), {}, {},
                             [](const auto& each) { return each.first; }));
  }
}

TEST_CASE("a swarm's members agree on a blob's owner, and a cache that leaves moves only its own") {
  std::vector<Member> members = some_members(8);
  members[1].cache_bytes *= 3;
  const std::vector fewer(members.begin(), members.end() - 1);
  std::map<Id, size_t> shares;
  for (uint64_t number = 0; number < 1000; ++number) {
    const Id blob = nth_id(1000 + number);
    const Id owner = owner_in(members, 0, blob);
    ++shares[owner];
    CHECK(owner_in(members, 5, blob) == owner);
    CHECK((owner == members.back().cache || owner_in(fewer, 2, blob) == owner));
  }
  for (const Member& member : members) {
    const size_t due = 100 * member.cache_bytes / kGiB;
    CHECK(shares[member.cache] > due * 7 / 10);
    CHECK(shares[member.cache] < due * 13 / 10);
  }
}

TEST_CASE("more caches than a mount can reach form groups that agree on their members") {
  const std::vector<Member> members = some_members(50);
  std::map<std::set<Id>, size_t> groups;
  for (size_t own = 0; own < members.size(); ++own) {
    const auto view = view_of(members, own, 20);
    std::set<Id> group{members[own].id};
    for (const Member* other : view->other_owners()) {
      group.insert(other->id);
    }
    ++groups[group];
  }
  CHECK(groups.size() == 3);
  for (const auto& [group, believers] : groups) {
    CHECK(group.size() == believers);
    CHECK(group.size() <= 20);
  }
}

TEST_CASE("reads go through peers only while the stores are strained and others want the same") {
  const auto shared_of_64_mib = [](SharingPolicy& policy, Deadline now) {
    size_t count = 0;
    for (uint32_t mib = 0; mib < 64; ++mib) {
      const BlobRange range{.blob = {.high = round_down(mib, 4)},
                            .offset = static_cast<uint32_t>(mib % 4 * kMiB)};
      count += policy.shares(range, now) ? 1 : 0;
    }
    return count;
  };
  bool are_cores_busy = false;
  SharingPolicy policy([&] { return are_cores_busy; });
  Deadline now = Clock::now();
  policy.on_swarm(8, 8 * kGiB);
  CHECK(shared_of_64_mib(policy, now) == 0);

  const auto read_slowly = [&](int count) {
    for (int i = 0; i < count; ++i) {
      policy.on_store_read(100ms, now);
    }
  };
  read_slowly(16);
  CHECK(shared_of_64_mib(policy, now) == 0);
  are_cores_busy = true;
  read_slowly(100);
  CHECK(shared_of_64_mib(policy, now) == 0);
  are_cores_busy = false;
  read_slowly(32);
  CHECK(shared_of_64_mib(policy, now) == 2);
  policy.on_answer(kMiB, true, now);
  CHECK(shared_of_64_mib(policy, now) == 64);
  CHECK(shared_of_64_mib(policy, now += 1min) == 0);

  policy.on_swarm(8, 100 * kMiB);
  CHECK(shared_of_64_mib(policy, now += 1min) == 64);
  for (int i = 0; i < 32; ++i) {
    policy.on_answer(4 * kKiB, false, now);
  }
  CHECK(shared_of_64_mib(policy, now += 1s) == 2);
  CHECK(shared_of_64_mib(policy, now += 3s) == 64);
}

}  // namespace stokefs::peer
