#include "core/hash.h"

#include <xxhash.h>

namespace stokefs {
namespace {

// Part of the stored digest's definition.
constexpr size_t kFoldBytes = 64 * kKiB;

}  // namespace

Id hash_of(Bytes bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {.high = hash.high64, .low = hash.low64};
}

Hasher& Hasher::append(Bytes bytes) {
  if (pending_.size() >= kFoldBytes) {
    const Id folded = result();
    pending_.assign(text_of(memory_of(folded)));
  }
  pending_.append(text_of(bytes));
  return *this;
}

}  // namespace stokefs
