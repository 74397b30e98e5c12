// Which version of a dataset each job uses, and which of its tasks is staging one.
#pragma once

#include "meta/server/version_table.h"

namespace stokefs {

class JobTable {
 public:
  // `on_change` tells the mounts of a change to the catalog.
  JobTable(Database& database, VersionTable& versions, Action on_change)
      : database_(database), versions_(versions), on_change_(std::move(on_change)) {}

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

  Result<wire::JobVersionData> choose(const wire::JobRequestData& request, const Id& grant);
  Result<void> mark_kept(wire::VersionInfoData version, int64_t until_unix_s);
  Result<wire::JobVersionData> keep(const std::string& key, const Id& version,
                                    Durability durability);
  Result<wire::JobVersionData> claim(const std::string& key, const wire::JobRequestData& request,
                                     const Id& grant);

  Database& database_;
  VersionTable& versions_;
  Action on_change_;
  std::map<std::string, Claim> claims_;
  Deadline next_sweep_;
  std::string swept_up_to_;
};

}  // namespace stokefs
