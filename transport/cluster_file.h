// cluster.toml: all that a client or a store needs to join a cluster.
#pragma once

#include <string_view>

#include "core/file.h"
#include "transport/common/address.h"
#include "transport/common/credential.h"

namespace stokefs {

constexpr const char* kClusterFileName = "cluster.toml";

struct ClusterFile {
  Address meta;
  Credential credential;
  Path path;  // Where it was read from.

  // Unknown settings are ignored, so that a newer release's file still works.
  static Result<ClusterFile> parse(std::string_view text);
  static Result<ClusterFile> read(const Path& path);

  [[nodiscard]] std::string text() const;
  Result<void> write() const;
};

}  // namespace stokefs
