// What a store's directory says of itself, in its file "identity".
#pragma once

#include <string>

#include "core/file.h"
#include "core/id.h"

namespace stokefs {

constexpr uint32_t kStoreFormat = 1;
constexpr const char* kIdentityName = "identity";

struct StoreIdentity {
  Id store;
  Id cluster;  // Empty until it has joined one.
  uint16_t last_port = 0;
  Id mark;  // See meta/database/history.h.

  static Result<StoreIdentity> parse(std::string_view text);
  [[nodiscard]] std::string text() const;

  // A directory without the file gets a new identity, unless it already holds blobs.
  static Result<StoreIdentity> load(const Path& directory);
  Result<void> save(const Path& directory) const;
};

}  // namespace stokefs
