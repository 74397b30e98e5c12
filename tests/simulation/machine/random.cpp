#include "tests/simulation/machine/random.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>

#include "core/result.h"

namespace stokefs::simulation {
namespace {

// The standard fixes this engine's output, which it does not do for its distributions.
std::mt19937_64 engine;  // NOLINT(bugprone-random-generator-seed): each run seeds it.

}  // namespace

void seed_random(uint64_t seed) {
  engine.seed(seed);
}

uint64_t any_below(uint64_t limit) {
  STOKEFS_CHECK(limit > 0);
  return engine() % limit;
}

uint64_t any_between(uint64_t least, uint64_t most) {
  return least + any_below(most - least + 1);
}

bool one_in(uint64_t count) {
  return any_below(count) == 0;
}

uint64_t any_size(uint64_t least, uint64_t most) {
  const uint64_t bits = any_between(std::bit_width(least), std::bit_width(most));
  const uint64_t top = uint64_t{1} << bits;
  return any_between(std::max(least, top / 2), std::min(most, top - 1));
}

Duration any_time(Duration least, Duration most) {
  return Duration(any_size(least.count(), most.count()));
}

void fill_with_any(MutableBytes bytes) {
  for (size_t done = 0; done < bytes.size(); done += sizeof(uint64_t)) {
    const uint64_t word = engine();
    std::memcpy(&bytes[done], &word, std::min(sizeof(word), bytes.size() - done));
  }
}

std::string any_bytes(size_t count) {
  std::string bytes(count, '\0');
  fill_with_any({reinterpret_cast<uint8_t*>(bytes.data()), count});
  return bytes;
}

}  // namespace stokefs::simulation
