// Encrypts and authenticates a value that is kept with someone else, as XChaCha20-Poly1305 under a
// random nonce. A value opens only with the label that it was sealed with. Thread-safe.
#pragma once

#include "transport/common/key.h"

namespace stokefs {

std::string seal(const Key& key, std::string_view label, std::string_view value);
std::optional<std::string> unseal(const Key& key, std::string_view label, std::string_view sealed);

}  // namespace stokefs
