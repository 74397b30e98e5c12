#include "cli/retention.h"

#include <nlohmann/json.hpp>

#include "meta/protocol/protocol.h"

namespace stokefs::cli {

std::string pin_in_words(const wire::VersionInfoData& version) {
  if (!meta_rpc::is_pinned(version)) {
    return "";
  }
  return version.pinned_until_unix_s == meta_rpc::kForEver
             ? "pinned"
             : "pinned until " + local_time(version.pinned_until_unix_s);
}

Json pin_json(const wire::VersionInfoData& version) {
  const bool has_end =
      meta_rpc::is_pinned(version) && version.pinned_until_unix_s != meta_rpc::kForEver;
  return {{"pinned", meta_rpc::is_pinned(version)},
          {"pinned_until_unix_s", has_end ? Json(version.pinned_until_unix_s) : Json()}};
}

}  // namespace stokefs::cli
