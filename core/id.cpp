#include "core/id.h"

#include <sodium.h>

#include <array>

#include "core/text.h"

namespace stokefs {

void fill_random(MutableBytes bytes) {
  static const bool ready = sodium_init() >= 0;
  STOKEFS_CHECK(ready);
  randombytes_buf(bytes.data(), bytes.size());
}

Id Id::random() {
  std::array<uint8_t, sizeof(Id)> bytes{};
  fill_random(bytes);
  return load<Id>(bytes);
}

std::optional<Id> Id::from_hex(std::string_view text) {
  constexpr size_t kDigits = 16;
  if (text.size() != 2 * kDigits) {
    return std::nullopt;
  }
  const auto high = parse_number<uint64_t>(text.substr(0, kDigits), 16);
  const auto low = parse_number<uint64_t>(text.substr(kDigits), 16);
  return high && low ? std::optional(Id{*high, *low}) : std::nullopt;
}

std::string Id::hex() const {
  return fmt::format("{:016x}{:016x}", high, low);
}

}  // namespace stokefs
