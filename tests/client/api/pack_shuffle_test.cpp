#include "client/api/pack_shuffle.h"

#include <algorithm>
#include <set>

#include "tests/support/property.h"

namespace stokefs {

TEST_CASE("across ranks every sample comes once, but for the padding that makes them equal") {
  for_all([] {
    std::vector<uint32_t> packs(any_between(1, 200));
    std::ranges::generate(packs, [] { return static_cast<uint32_t>(any_between(0, 20)); });
    ShuffleChoice choice{.window = static_cast<uint32_t>(any_between(1, 8)),
                         .seed = any_between(0, 1000),
                         .ranks = static_cast<uint32_t>(any_between(1, 12))};
    const size_t each = divide_up(packs.size(), choice.ranks);
    std::set<uint64_t> seen;
    for (; choice.rank < choice.ranks; ++choice.rank) {
      const std::vector<uint64_t> own = pack_shuffle(packs, choice);
      RC_ASSERT(own.size() == each);
      seen.insert(own.begin(), own.end());
    }
    RC_ASSERT(seen.size() == packs.size() && *seen.rbegin() == packs.size() - 1);
  });
}

TEST_CASE("windows are of one size, and each mixes just its own packs") {
  std::vector<uint32_t> packs(900);
  std::ranges::generate(packs, [next = 0U]() mutable { return next++ / 100; });
  const std::vector<uint64_t> order = pack_shuffle(packs, {.window = 4});
  for (size_t start = 0; start < order.size(); start += 300) {
    std::set<uint32_t> early;
    std::set<uint32_t> all;
    for (size_t i = 0; i < 300; ++i) {
      (i < 30 ? early : all).insert(packs[order[start + i]]);
    }
    CHECK(all.size() == 3);
    CHECK(early == all);
  }
}

TEST_CASE("the order is the same in every release") {
  const std::vector<uint32_t> packs{0, 0, 1, 1, 2, 2, 3, 3};
  CHECK(pack_shuffle(packs, {.window = 2, .seed = 1, .epoch = 2}) ==
        std::vector<uint64_t>{5, 4, 3, 2, 6, 7, 0, 1});
  CHECK(pack_shuffle(packs, {.window = 2, .seed = 1, .epoch = 2}) !=
        pack_shuffle(packs, {.window = 2, .seed = 2, .epoch = 1}));
}

}  // namespace stokefs
