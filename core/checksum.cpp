#include "core/checksum.h"

#include <isa-l/crc.h>

#include <array>
#include <climits>

namespace stokefs {

uint32_t crc32c(Bytes bytes, uint32_t so_far) {
  if (bytes.empty()) {
    return so_far;
  }
  STOKEFS_CHECK(bytes.size() <= INT_MAX);
  // ISA-L leaves the two inversions to its caller, and only reads the buffer.
  return ~crc32_iscsi(const_cast<uint8_t*>(bytes.data()), static_cast<int>(bytes.size()), ~so_far);
}

uint32_t placed_crc32c(const Id& id, uint64_t position, Bytes bytes) {
  const std::array<uint64_t, 3> place{id.high, id.low, position};
  return crc32c(bytes, crc32c(memory_of(place)));
}

}  // namespace stokefs
