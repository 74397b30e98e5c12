// The one stream of random numbers from which a run takes every choice. It is the same with every
// compiler. Only the thread whose turn it is may use it.
#pragma once

#include <cstdint>
#include <iterator>
#include <string>

#include "core/bytes.h"
#include "core/clock.h"

namespace stokefs::simulation {

void seed_random(uint64_t seed);

uint64_t any_below(uint64_t limit);
uint64_t any_between(uint64_t least, uint64_t most);
bool one_in(uint64_t count);

// Each order of magnitude is as likely as any other.
uint64_t any_size(uint64_t least, uint64_t most);
Duration any_time(Duration least, Duration most);

void fill_with_any(MutableBytes bytes);
std::string any_bytes(size_t count);

template <class Range>
auto& any_of(Range& range) {
  return *std::next(range.begin(), static_cast<ptrdiff_t>(any_below(range.size())));
}

}  // namespace stokefs::simulation
