// Random 128-bit names for clusters, stores, datasets, versions and blobs.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/bytes.h"

namespace stokefs {

struct Id {
  uint64_t high = 0;
  uint64_t low = 0;

  static Id random();
  static std::optional<Id> from_hex(std::string_view text);

  [[nodiscard]] std::string hex() const;
  // Of hex().
  [[nodiscard]] uint8_t first_byte() const { return static_cast<uint8_t>(high >> 56U); }
  [[nodiscard]] bool empty() const { return high == 0 && low == 0; }
  auto operator<=>(const Id&) const = default;
};

inline bool contains(std::span<const Id> ids, const Id& id) {
  return std::ranges::find(ids, id) != ids.end();
}

// Fills the bytes from the system's cryptographic generator.
void fill_random(MutableBytes bytes);

}  // namespace stokefs

template <>
struct std::hash<stokefs::Id> {
  size_t operator()(const stokefs::Id& id) const noexcept { return id.high ^ id.low; }
};
