// How commands show what a catalog says of a version's copies.
#pragma once

#include <algorithm>

#include "cli/output.h"
#include "meta/protocol/protocol.h"

namespace stokefs::cli {

struct Health {
  Health(const wire::CatalogData& catalog, const Id& version)
      : is_unknown(catalog.health_is_unknown) {
    const auto found = std::ranges::find(catalog.ailing, version, &wire::HealthData::version);
    if (found != catalog.ailing.end()) {
      degraded_bytes = found->degraded_bytes;
      lost_bytes = found->lost_bytes;
    }
  }

  [[nodiscard]] bool is_ok() const { return degraded_bytes + lost_bytes == 0; }

  [[nodiscard]] const char* word() const {
    if (is_unknown) {
      return "unknown";
    }
    if (lost_bytes > 0) {
      return "lost";
    }
    return degraded_bytes > 0 ? "degraded" : "ok";
  }

  [[nodiscard]] Json json() const;

  bool is_unknown;
  uint64_t degraded_bytes = 0;
  uint64_t lost_bytes = 0;
};

// The versions that are degraded or lost: a line for each, and a list.
void print_ailing(const wire::CatalogData& catalog);
Json ailing_json(const wire::CatalogData& catalog);

// A line, unless all is well.
void print_ailment(std::string_view subject, const Health& health, uint8_t replicas);

}  // namespace stokefs::cli
