#include "client/api/pack_shuffle.h"

#include <algorithm>
#include <numeric>

#include "core/hash.h"

namespace stokefs {
namespace {

// Fisher and Yates's shuffle, with SplitMix64.
template <class T>
void shuffle(std::span<T> items, const ShuffleChoice& choice, uint64_t first, uint64_t second) {
  uint64_t state = Hasher().add(choice.seed).add(choice.epoch).add(first).add(second).result().low;
  for (size_t left = items.size(); left > 1; --left) {
    uint64_t mixed = state += 0x9E3779B97F4A7C15ULL;
    mixed = (mixed ^ (mixed >> 30U)) * 0xBF58476D1CE4E5B9ULL;
    mixed = (mixed ^ (mixed >> 27U)) * 0x94D049BB133111EBULL;
    std::swap(items[left - 1], items[(mixed ^ (mixed >> 31U)) % left]);
  }
}

// All samples, pack by pack, with the packs shuffled.
std::vector<uint64_t> by_shuffled_pack(std::span<const uint32_t> packs,
                                       const ShuffleChoice& choice) {
  std::vector<uint64_t> places(size_t{std::ranges::max(packs)} + 1);
  for (const uint32_t pack : packs) {
    ++places[pack];
  }
  std::vector<uint32_t> turns(places.size());
  std::iota(turns.begin(), turns.end(), 0);
  shuffle(std::span(turns), choice, 0, 0);
  uint64_t next = 0;
  for (const uint32_t pack : turns) {
    next += std::exchange(places[pack], next);
  }
  std::vector<uint64_t> all(packs.size());
  for (uint64_t sample = 0; sample < packs.size(); ++sample) {
    all[places[packs[sample]]++] = sample;
  }
  return all;
}

}  // namespace

std::vector<uint64_t> pack_shuffle(std::span<const uint32_t> packs, const ShuffleChoice& choice) {
  if (packs.empty()) {
    return {};
  }
  const std::vector<uint64_t> all = by_shuffled_pack(packs, choice);
  std::vector<uint64_t> own(divide_up(all.size(), choice.ranks));
  std::vector<size_t> starts;  // Of its packs.
  for (size_t i = 0; i < own.size(); ++i) {
    own[i] = all[((choice.rank * own.size()) + i) % all.size()];
    if (i == 0 || packs[own[i]] != packs[own[i - 1]]) {
      starts.push_back(i);
    }
  }
  // Windows are of one size, since a short last one would end the epoch on a few classes.
  const size_t count = starts.size();
  const size_t windows = divide_up(count, choice.window);
  starts.push_back(own.size());
  for (size_t window = 0; window < windows; ++window) {
    const size_t begin = starts[window * count / windows];
    const size_t end = starts[(window + 1) * count / windows];
    shuffle(std::span(own).subspan(begin, end - begin), choice, uint64_t{choice.rank} + 1, window);
  }
  return own;
}

}  // namespace stokefs
