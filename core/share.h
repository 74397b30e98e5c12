// How tenants divide a table of limited size, when nobody knows how many of them will come.
#pragma once

#include <cstddef>

namespace stokefs {

// A tenant may hold as many places as are still free. So one alone gets half of the table, and
// there is always room for a further tenant.
constexpr bool has_share_left(size_t own, size_t all, size_t limit) {
  return own + all < limit;
}

}  // namespace stokefs
