// The names in a mount's root directory, and the version that each stands for.
#pragma once

#include <ctime>
#include <map>
#include <string>
#include <vector>

#include "core/result.h"
#include "meta/protocol/protocol_generated.h"

namespace stokefs {

class TopLevel {
 public:
  // Shows only the given versions; if none, all.
  explicit TopLevel(std::vector<Id> only) : only_(std::move(only)) {}

  // Gives the names that no longer stand for what they did. Forgetting a name makes the kernel drop
  // all that it has cached below, so no other is given.
  std::vector<std::string> adopt(const wire::CatalogData& catalog);

  // Whether it shows only the given versions, and so never gets others.
  [[nodiscard]] bool is_fixed() const { return !only_.empty(); }

  // Empty until a catalog has been adopted.
  [[nodiscard]] const Id& revision() const { return revision_; }

  // Fails until then: not knowing of a dataset is not the same as its absence.
  [[nodiscard]] Result<void> check_known() const;

  // Null if there is none. The name is NAME or NAME@N.
  [[nodiscard]] const wire::VersionInfoData* find(const std::string& name) const;
  [[nodiscard]] const wire::VersionInfoData* find(const Id& version) const;

  // Until then, a Slurm job on any node may mean an older version by the dataset's name.
  [[nodiscard]] int64_t older_kept_until_unix_s(const std::string& name) const;

  // The newest version of each dataset, by name.
  [[nodiscard]] const std::vector<const wire::VersionInfoData*>& listed() const { return listed_; }
  [[nodiscard]] uint64_t entry_count() const;
  [[nodiscard]] bool has_xattrs() const { return has_xattrs_; }  // In any version.
  [[nodiscard]] const timespec& changed() const { return changed_; }

 private:
  std::vector<Id> only_;
  Id revision_;
  std::map<Id, wire::VersionInfoData> versions_;
  std::map<std::string, Id> names_;
  std::map<std::string, int64_t> older_kept_until_;
  std::vector<const wire::VersionInfoData*> listed_;
  timespec changed_{};
  bool has_xattrs_ = false;
};

}  // namespace stokefs
