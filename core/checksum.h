// CRC32C, plain and bound to a place.
#pragma once

#include <cstdint>

#include "core/bytes.h"
#include "core/id.h"

namespace stokefs {

// The standard CRC32C. Pass an earlier result as `so_far` to continue it.
uint32_t crc32c(Bytes bytes, uint32_t so_far = 0);

// The CRC32C of the id, the position and then the bytes, so that intact bytes from another place
// fail the check too.
uint32_t placed_crc32c(const Id& id, uint64_t position, Bytes bytes);

}  // namespace stokefs
