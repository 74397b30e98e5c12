// What the servers sign, a client can pass on to another that does not trust it. This is Ed25519
// and SHA-256. Safe to use from any thread.
#pragma once

#include "transport/common/key.h"

namespace stokefs {

using Sha256 = std::array<uint8_t, 32>;
constexpr size_t kSignatureBytes = 64;

Sha256 sha256(Bytes bytes);

// All servers of a cluster sign with one key, which they derive from the cluster's.
class Signer {
 public:
  explicit Signer(const Key& cluster_key);

  [[nodiscard]] std::string sign(std::string_view statement) const;
  [[nodiscard]] std::string public_key() const { return std::string(text_of(public_key_)); }

 private:
  std::array<uint8_t, 64> secret_key_{};
  std::array<uint8_t, 32> public_key_{};
};

// Each of these may have any size.
[[nodiscard]] bool is_signed(std::string_view statement, std::string_view signature,
                             std::string_view public_key);

}  // namespace stokefs
