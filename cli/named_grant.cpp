#include "cli/named_grant.h"

#include "core/text.h"
#include "transport/cluster_file.h"

namespace stokefs::cli {
namespace {

constexpr size_t kLeastDigits = 6;

}  // namespace

Result<std::vector<wire::GrantData>> find_grants(const std::string& named,
                                                 std::span<const wire::GrantData> grants) {
  std::string digits = lower_case(named);
  if (std::error_code unknown;
      std::filesystem::exists(named, unknown) && !std::filesystem::is_directory(named, unknown)) {
    const Id held = TRY(ClusterFile::read(named)).credential.self.grant;
    if (held.empty()) {
      return fail(Errc::invalid, "{} has a cluster's own key, which is no grant", quote(named));
    }
    digits = held.hex();
  }
  std::vector<wire::GrantData> found;
  for (const wire::GrantData& grant : grants) {
    if ((digits.size() >= kLeastDigits && grant.id.hex().starts_with(digits)) ||
        (!named.empty() && grant.label == named)) {
      found.push_back(grant);
    }
  }
  if (found.empty() || (found.size() > 1 && !std::ranges::all_of(found, [&](const auto& each) {
                          return each.label == named;
                        }))) {
    return fail(Errc::not_found, "{} {}.\nSee: stokefs grant --list", quote(named),
                found.empty() ? "is no grant of this cluster, or has already ended"
                              : "stands for several grants; give an id");
  }
  return found;
}

}  // namespace stokefs::cli
