#include "core/id.h"

#include <sodium.h>

#include <array>
#include <charconv>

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
  const auto parse = [](std::string_view digits, uint64_t& half) {
    const auto* end = digits.data() + digits.size();
    return std::from_chars(digits.data(), end, half, 16).ptr == end;
  };
  Id id;
  if (text.size() != 2 * kDigits || !parse(text.substr(0, kDigits), id.high) ||
      !parse(text.substr(kDigits), id.low)) {
    return std::nullopt;
  }
  return id;
}

std::string Id::hex() const {
  return fmt::format("{:016x}{:016x}", high, low);
}

}  // namespace stokefs
