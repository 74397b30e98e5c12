// The grants, and what each allows. Memory changes only after the database has.
#pragma once

#include <set>

#include "meta/server/version_table.h"
#include "meta/volume/volume_table.h"

namespace stokefs {

// Those of one grant, or of the cluster's key.
struct Rights {
  struct Names {
    std::set<std::string, std::less<>> whole;
    std::vector<std::string> prefixes;

    void add(const std::string& name_or_prefix);
    [[nodiscard]] bool contains(std::string_view name) const {
      return whole.contains(name) || has_prefix_of(name);
    }
    [[nodiscard]] bool has_prefix_of(std::string_view name) const;
  };

  Rights() = default;
  explicit Rights(wire::GrantData grant);

  wire::GrantData record;
  Id owner = meta_rpc::kKeyOwner;  // Grants with one label have one owner.
  Names readable;
  Names writable;
  std::map<Id, std::string> datasets;  // Those that it may read by their whole names.

  [[nodiscard]] bool are_unlimited() const { return record.id.empty(); }
  [[nodiscard]] bool may_read(std::string_view name) const {
    return are_unlimited() || readable.contains(name) || has_temporary(name);
  }
  [[nodiscard]] bool may_write(std::string_view name) const {
    return are_unlimited() || writable.contains(name) || has_temporary(name);
  }

  // Unasked, to make room. What has no owner is anyone's who may write it.
  [[nodiscard]] bool may_evict(const Id& its_owner, std::string_view name) const {
    return are_unlimited() || (may_write(name) && (its_owner == owner || its_owner.empty()));
  }
  [[nodiscard]] bool has_temporary(std::string_view name) const {
    return !record.writes.empty() && scratch::is_temporary(name) &&
           name.starts_with(scratch::temporary_prefix(record.id));
  }
  Result<void> check_read(std::string_view name) const;
  Result<void> check_write(std::string_view name) const;
};

class GrantTable {
 public:
  GrantTable(Database& database, const VersionTable& versions, const scratch::VolumeTable& volumes)
      : database_(database), versions_(versions), volumes_(volumes) {}

  Result<void> load();
  Result<void> add(const wire::GrantData& grant);  // Or replaces the one with its id.
  Result<void> revoke(const Id& grant);

  // Errc::denied if it has been revoked. The pointer lasts until the next change.
  [[nodiscard]] Result<const Rights*> rights_of(const Id& grant) const;

  // Those that have not expired, the oldest first.
  [[nodiscard]] std::vector<wire::GrantData> list() const;

  [[nodiscard]] const std::map<Id, Rights>& all() const { return grants_; }
  [[nodiscard]] bool has_prefix_of(std::string_view name) const;

  // The label and the space of an owner's last grant, even if that has ended.
  [[nodiscard]] Result<wire::GrantData> last_of(const Id& owner) const;

  // Also to be called when a volume has been made, or a dataset that a prefix covers.
  void touch() { revision_ = Id::random(); }
  [[nodiscard]] const Id& revision() const { return revision_; }
  [[nodiscard]] wire::AccessTableData access(const Id& known) const;

  // A store says which revision it has.
  void hear(const Id& store, const Id& revision) { heard_[store] = revision; }
  [[nodiscard]] bool may_lag(const Id& store) const;

  [[nodiscard]] const Id& last_revoked() const { return last_revoked_; }

 private:
  Result<Rights> resolve(const wire::GrantData& grant, Batch& new_names) const;

  Database& database_;
  const VersionTable& versions_;
  const scratch::VolumeTable& volumes_;
  std::map<Id, Rights> grants_;
  Id last_revoked_;
  Id revision_ = Id::random();
  std::map<Id, Id> heard_;
};

}  // namespace stokefs
