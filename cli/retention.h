// How commands show what keeps a version, and what will remove it.
#pragma once

#include "cli/output.h"
#include "meta/protocol.h"

namespace stokefs::cli {

// Empty if it is not pinned.
inline std::string pin_in_words(const wire::VersionInfoData& version) {
  if (!meta_rpc::is_pinned(version)) {
    return "";
  }
  return version.pinned_until_unix_s == meta_rpc::kForEver
             ? "pinned"
             : "pinned until " + local_time(version.pinned_until_unix_s);
}

inline Json pin_json(const wire::VersionInfoData& version) {
  const bool has_end =
      meta_rpc::is_pinned(version) && version.pinned_until_unix_s != meta_rpc::kForEver;
  return {{"pinned", meta_rpc::is_pinned(version)},
          {"pinned_until_unix_s", has_end ? Json(version.pinned_until_unix_s) : Json()}};
}

}  // namespace stokefs::cli
