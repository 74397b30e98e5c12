#include "cli/health.h"

#include <nlohmann/json.hpp>

#include "core/text.h"
#include "meta/protocol/dataset_name.h"

namespace stokefs::cli {

void print_ailment(std::string_view subject, const Health& health, uint8_t replicas) {
  if (health.lost_bytes > 0) {
    fmt::print("{} is lost: {} of it has no sound copy on a store that is up.\n", subject,
               format_size(health.lost_bytes));
  } else if (!health.is_ok()) {
    fmt::print("{} is degraded: {} of it has fewer than {} sound copies on stores that are up.\n",
               subject, format_size(health.degraded_bytes), replicas);
  }
}

Json Health::json() const {
  return {{"health", word()}, {"degraded_bytes", degraded_bytes}, {"lost_bytes", lost_bytes}};
}

void print_ailing(const wire::CatalogData& catalog) {
  for (const wire::VersionInfoData& version : catalog.versions) {
    print_ailment(label_of(version), Health(catalog, version.id), version.replicas);
  }
}

Json ailing_json(const wire::CatalogData& catalog) {
  Json ailing = Json::array();
  for (const wire::VersionInfoData& version : catalog.versions) {
    if (const Health health(catalog, version.id); !health.is_ok()) {
      ailing.push_back({{"name", version.name}, {"version", version.number}});
      ailing.back().update(health.json());
    }
  }
  return ailing;
}

}  // namespace stokefs::cli
