// Random 128-bit names for clusters, stores, datasets, versions and blobs.
#pragma once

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
  [[nodiscard]] bool empty() const { return high == 0 && low == 0; }
  auto operator<=>(const Id&) const = default;
};

// Fills the bytes from the system's cryptographic generator.
void fill_random(MutableBytes bytes);

}  // namespace stokefs

template <>
struct std::hash<stokefs::Id> {
  size_t operator()(const stokefs::Id& id) const noexcept { return id.high ^ id.low; }
};
