// Checks a property with RapidCheck, from a fixed seed.
#pragma once

#include <rapidcheck.h>

#include "tests/support/support.h"

namespace stokefs {

template <class Property>
void for_all(Property property) {
  seed_properties();
  REQUIRE(rc::check(property));
}

// From `low` up to, and not including, `high`.
inline size_t any_between(size_t low, size_t high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high));
}

}  // namespace stokefs
