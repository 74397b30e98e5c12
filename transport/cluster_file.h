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
  Path path;                         // Where it was read from.
  std::vector<Address> other_metas;  // That may lead in its place.

  // The same cluster, for the holder of another credential.
  [[nodiscard]] ClusterFile held_with(Credential other) const {
    return {.meta = meta, .credential = std::move(other), .other_metas = other_metas};
  }
  [[nodiscard]] std::vector<Address> all_metas() const;

  // Those that are not `meta` become the others.
  void name_metas(std::span<const std::string> addresses);

  // Unknown settings are ignored, so that a newer release's file still works.
  static Result<ClusterFile> parse(std::string_view text);
  static Result<ClusterFile> read(const Path& path);

  [[nodiscard]] std::string text() const;
  Result<void> write() const;
};

}  // namespace stokefs
