#include "meta/server/repair_step.h"
#include "tests/support/property.h"

namespace stokefs {
namespace {

using Kind = RepairStep::Kind;
constexpr Id kA{1, 0};
constexpr Id kB{2, 0};
constexpr Id kC{3, 0};
constexpr Id kD{4, 0};

// Empty and up, each on its own host.
Standings stores_at(const std::vector<uint64_t>& speeds) {
  Standings stores;
  for (const uint64_t speed : speeds) {
    const Id id{stores.size() + 1, 0};
    stores[id] = {.info = {.id = id,
                           .address = id.hex() + ":1",
                           .host = id.hex(),
                           .up = true,
                           .capacity_bytes = 10'000,
                           .speed_bytes_per_s = speed},
                  .free_bytes = 10'000,
                  .is_expected = true};
  }
  even_out_speeds(stores);
  return stores;
}

std::vector<int> shares(Standings stores, int blobs) {
  Rota rota;
  std::vector<int> counts(stores.size());
  for (int i = 0; i < blobs; ++i) {
    ++counts.at(rota.choose(stores, candidates(stores, 1, {}, {}), 1).high - 1);
  }
  return counts;
}

}  // namespace

TEST_CASE("stores get blobs in proportion to their speeds") {
  CHECK(shares(stores_at({100, 200, 400}), 70) == std::vector{10, 20, 40});
  CHECK(shares(stores_at({100, 110, 125, 0}), 80) == std::vector{20, 20, 20, 20});
}

TEST_CASE("a store that is over half full gets fewer blobs") {
  Standings stores = stores_at({100, 100, 100});
  stores[kB].free_bytes = 6000;
  stores[kC].free_bytes = 2500;
  CHECK(shares(stores, 50) == std::vector{20, 20, 10});
}

TEST_CASE("a copy goes to another host, else another address, else another store") {
  Standings stores = stores_at({1, 1, 1, 1});
  stores[kB].info.host = stores[kC].info.host = stores[kA].info.host;
  stores[kB].info.address = kA.hex() + ":2";
  const std::vector holders{kA};
  CHECK(candidates(stores, 1, holders, holders) == std::vector{kD});
  stores[kD].info.up = false;
  CHECK(candidates(stores, 1, holders, holders) == std::vector{kC});
  stores[kC].free_bytes = 0;
  CHECK(candidates(stores, 1, holders, holders) == std::vector{kB});
  stores[kB].info.leaving = wire::Leaving::retiring;
  CHECK(candidates(stores, 1, holders, holders).empty());
}

TEST_CASE("a store's copies are made again only once it is no longer expected") {
  Standings stores = stores_at({1, 1, 1});
  BlobRecord record{.stored_bytes = 1, .stores = {kA, kB}, .replicas = 2};
  stores[kA].info.up = false;
  CHECK(next_step(record, stores, {}).kind == Kind::none);
  stores[kA].is_expected = false;
  const RepairStep copy = next_step(record, stores, {});
  CHECK((copy.kind == Kind::copy && copy.stores == std::vector{kC} &&
         copy.others == std::vector{kB}));

  record.stores.push_back(kC);
  CHECK(next_step(record, stores, {}).kind == Kind::none);
  stores[kA].info.up = stores[kA].is_expected = true;
  const RepairStep drop = next_step(record, stores, {});
  CHECK((drop.kind == Kind::drop && drop.stores == std::vector{kC}));
}

TEST_CASE("a damaged copy is mended in place, or elsewhere if that fails") {
  const Standings stores = stores_at({1, 1, 1});
  const BlobRecord record{.stored_bytes = 1, .stores = {kA, kB}, .damaged = {kB}, .replicas = 2};
  CHECK(next_step(record, stores, {}).stores == std::vector{kB});
  CHECK(next_step(record, stores, std::vector{kB}).stores == std::vector{kC});
  CHECK(next_step(record, stores, std::vector{kB, kC}).kind == Kind::blocked);
}

TEST_CASE("no state of the stores has a copy dropped while the others are too few") {
  for_all([] {
    Standings stores = stores_at({1, 1, 1, 1});
    BlobRecord record{.stored_bytes = 1, .replicas = static_cast<uint8_t>(any_between(1, 4))};
    for (auto& [id, store] : stores) {
      store.info.up = any_between(0, 4) > 0;
      store.is_expected = store.info.up || any_between(0, 2) > 0;
      store.info.leaving =
          static_cast<wire::Leaving>(any_between(0, 2) * any_between(1, store.info.up ? 3 : 4));
      if (any_between(0, 4) > 0) {
        record.stores.push_back(id);
        record.damaged.resize(record.damaged.size() + (any_between(0, 4) == 0 ? 1 : 0), id);
      }
    }
    const RepairStep step = next_step(record, stores, {});
    if (step.kind != Kind::drop && step.kind != Kind::forget) {
      return;
    }
    std::vector<Id> left = reachable_holders(record, stores);
    std::erase(left, step.stores.at(0));
    const wire::Leaving leaving = stores[step.stores[0]].info.leaving;
    const bool may_lose_all =
        step.kind == Kind::forget &&
        (leaving == wire::Leaving::abandoned || contains(record.damaged, step.stores[0]));
    const size_t least_if_forced = may_lose_all ? 0 : 1;
    RC_ASSERT(left.size() >=
              (leaving >= wire::Leaving::forced ? least_if_forced : record.replicas));
    for (const Id& keeper : step.others) {
      RC_ASSERT(contains(left, keeper));
    }
  });
}

}  // namespace stokefs
