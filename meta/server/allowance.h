// How much more of the pool someone may take, with all copies.
#pragma once

#include <cstdint>

#include "core/result.h"

namespace stokefs {

struct Allowance {
  uint64_t bytes = UINT64_MAX;
  Error refusal;                // For more. Errc::unavailable while space is being freed.
  bool is_grant_limit = false;  // Else it is the share of the pool that is kept for others.
  uint64_t granted_bytes = 0;   // The grant's limit, if it has one.
};

}  // namespace stokefs
