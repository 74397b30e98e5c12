#include "transport/common/sealing.h"

#include <sodium.h>

#include "core/id.h"

namespace stokefs {
namespace {

constexpr size_t kSealNonceBytes = crypto_aead_xchacha20poly1305_ietf_NPUBBYTES;
constexpr size_t kSealOverheadBytes = kSealNonceBytes + crypto_aead_xchacha20poly1305_ietf_ABYTES;

}  // namespace

std::string seal(const Key& key, std::string_view label, std::string_view value) {
  std::string sealed(value.size() + kSealOverheadBytes, '\0');
  auto* nonce = reinterpret_cast<uint8_t*>(sealed.data());
  fill_random({nonce, kSealNonceBytes});
  crypto_aead_xchacha20poly1305_ietf_encrypt(
      nonce + kSealNonceBytes, nullptr, bytes_of(value).data(), value.size(),
      bytes_of(label).data(), label.size(), nullptr, nonce, key.bytes.data());
  return sealed;
}

std::optional<std::string> unseal(const Key& key, std::string_view label, std::string_view sealed) {
  if (sealed.size() < kSealOverheadBytes) {
    return std::nullopt;
  }
  std::string value(sealed.size() - kSealOverheadBytes, '\0');
  const Bytes rest = bytes_of(sealed).subspan(kSealNonceBytes);
  if (crypto_aead_xchacha20poly1305_ietf_decrypt(
          reinterpret_cast<uint8_t*>(value.data()), nullptr, nullptr, rest.data(), rest.size(),
          bytes_of(label).data(), label.size(), bytes_of(sealed).data(), key.bytes.data()) != 0) {
    return std::nullopt;
  }
  return value;
}

}  // namespace stokefs
