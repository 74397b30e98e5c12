// The blobs of an on-demand version are *planned*: the index names them before the pool has them.
// A *loader* reads them from the source.
#pragma once

#include "core/clock.h"
#include "core/hash.h"

namespace stokefs {

constexpr Duration kLoaderReportInterval = 500ms;
constexpr Duration kLoaderGoneAfter = 3s;

inline Id planned_blob(const Id& version, uint32_t number) {
  const std::array both{version, Id{.low = number}};
  return {hash_of(memory_of(both)).high, version.low + number};
}

inline std::optional<uint32_t> planned_number(const Id& version, uint32_t count, const Id& blob) {
  const uint64_t number = blob.low - version.low;
  if (number >= count || planned_blob(version, static_cast<uint32_t>(number)) != blob) {
    return std::nullopt;
  }
  return static_cast<uint32_t>(number);
}

// For an id among a blob's holders.
inline bool is_loader(const Id& holder) {
  return holder.high == 0;
}

}  // namespace stokefs
