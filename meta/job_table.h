// Which version of a dataset each job uses, and which of its tasks is staging one.
#pragma once

#include "meta/version_table.h"

namespace stokefs {

class JobTable {
 public:
  JobTable(Database& database, const VersionTable& versions)
      : database_(database), versions_(versions) {}

  // Each grant has jobs of its own.
  Result<wire::JobVersionData> agree(const wire::JobRequestData& request, const Id& grant);

  // Forgets old jobs, now and then.
  Result<void> tick();

 private:
  struct Claim {
    Id claimant;
    Deadline ends;
    std::string step;
    std::string failure;
  };

  Result<wire::JobVersionData> keep(const std::string& key, const Id& version,
                                    Durability durability);
  Result<wire::JobVersionData> claim(const std::string& key, const wire::JobRequestData& request);

  Database& database_;
  const VersionTable& versions_;
  std::map<std::string, Claim> claims_;
  Deadline next_sweep_;
  std::string swept_up_to_;
};

}  // namespace stokefs
