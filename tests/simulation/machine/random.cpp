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

// Files' contents come from here, so it is a counter that is mixed as SplitMix64 does, which is
// many times as fast as the engine.
void fill_with_any(MutableBytes bytes) {
  auto next = [counter = engine()]() mutable {
    uint64_t word = counter += 0x9E3779B97F4A7C15;
    word = (word ^ (word >> 30U)) * 0xBF58476D1CE4E5B9;
    word = (word ^ (word >> 27U)) * 0x94D049BB133111EB;
    return word ^ (word >> 31U);
  };
  for (; bytes.size() >= sizeof(uint64_t); bytes = bytes.subspan(sizeof(uint64_t))) {
    const uint64_t word = next();
    std::memcpy(bytes.data(), &word, sizeof(word));
  }
  for (uint8_t& byte : bytes) {
    byte = static_cast<uint8_t>(next());
  }
}

std::string any_bytes(size_t count) {
  std::string bytes(count, '\0');
  fill_with_any({reinterpret_cast<uint8_t*>(bytes.data()), count});
  return bytes;
}

}  // namespace stokefs::simulation
