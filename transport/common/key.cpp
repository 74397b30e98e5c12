#include "transport/common/key.h"

#include <sodium.h>

#include "core/id.h"

namespace stokefs {

Key Key::random() {
  Key key;
  fill_random(key.bytes);
  return key;
}

std::optional<Key> Key::from_hex(std::string_view text) {
  Key key;
  if (text.size() != 2 * key.bytes.size() ||
      sodium_hex2bin(key.bytes.data(), key.bytes.size(), text.data(), text.size(), nullptr, nullptr,
                     nullptr) != 0) {
    return std::nullopt;
  }
  return key;
}

std::string Key::hex() const {
  std::array<char, (2 * sizeof(bytes)) + 1> text{};
  return sodium_bin2hex(text.data(), text.size(), bytes.data(), bytes.size());
}

Key Key::derive(std::initializer_list<Bytes> parts) const {
  crypto_auth_hmacsha256_state state;
  crypto_auth_hmacsha256_init(&state, bytes.data(), bytes.size());
  for (const Bytes part : parts) {
    const uint64_t length = part.size();
    crypto_auth_hmacsha256_update(&state, memory_of(length).data(), sizeof(length));
    crypto_auth_hmacsha256_update(&state, part.data(), part.size());
  }
  Key derived;
  crypto_auth_hmacsha256_final(&state, derived.bytes.data());
  return derived;
}

bool Key::matches(Bytes other) const {
  return other.size() == bytes.size() && crypto_verify_32(bytes.data(), other.data()) == 0;
}

}  // namespace stokefs
