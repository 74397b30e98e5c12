#include "transport/common/signing.h"

#include <openssl/evp.h>
#include <sodium.h>

namespace stokefs {

static_assert(kSignatureBytes == crypto_sign_BYTES);

// OpenSSL's uses the processor's instructions for it, and libsodium's does not.
Sha256 sha256(Bytes bytes) {
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  Sha256 digest{};
  STOKEFS_CHECK(
      EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, algorithm, nullptr) == 1);
  return digest;
}

Signer::Signer(const Key& cluster_key) {
  const Key seed = cluster_key.derive({bytes_of("stokefs signer")});
  crypto_sign_seed_keypair(public_key_.data(), secret_key_.data(), seed.bytes.data());
}

std::string Signer::sign(std::string_view statement) const {
  std::array<uint8_t, kSignatureBytes> signature{};
  crypto_sign_detached(signature.data(), nullptr, bytes_of(statement).data(), statement.size(),
                       secret_key_.data());
  return std::string(text_of(signature));
}

bool is_signed(std::string_view statement, std::string_view signature,
               std::string_view public_key) {
  return signature.size() == kSignatureBytes && public_key.size() == crypto_sign_PUBLICKEYBYTES &&
         crypto_sign_verify_detached(bytes_of(signature).data(), bytes_of(statement).data(),
                                     statement.size(), bytes_of(public_key).data()) == 0;
}

}  // namespace stokefs
