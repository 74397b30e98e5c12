// The cluster's secret, and what is derived from it.
#pragma once

#include <array>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "core/bytes.h"

namespace stokefs {

struct Key {
  std::array<uint8_t, 32> bytes{};

  static Key random();
  static std::optional<Key> from_hex(std::string_view text);

  [[nodiscard]] std::string hex() const;

  // HMAC-SHA-256 of the parts, each preceded by its length.
  [[nodiscard]] Key derive(std::initializer_list<Bytes> parts) const;

  // Compares in constant time.
  [[nodiscard]] bool matches(Bytes other) const;
};

}  // namespace stokefs
