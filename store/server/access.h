// What a store knows of the grants. It keeps a copy, so that reads go on while the metadata service
// is away. Belongs to the store's loop. A callback may run inside the call.
#pragma once

#include <set>

#include "meta/protocol/meta_client.h"

namespace stokefs {

class Access {
 public:
  explicit Access(MetaClient& meta) : meta_(meta) {}

  // Empty while it has no copy.
  [[nodiscard]] const Id& revision() const { return revision_; }
  void hear(const Id& revision);

  [[nodiscard]] uint32_t weight_of(const Id& grant) const;

  // With an empty owner, only whether the grant stands. Nothing is refused by an old copy.
  void check_read(const Id& grant, const Id& owner, Callback<void> done);
  void check_put(const wire::PutCheckData& put, Callback<void> done);

 private:
  struct Rights {
    uint32_t weight = 1;
    std::set<Id> owners;
    std::vector<std::string> prefixes;
  };

  Result<void> judge(const Id& grant, const Id& owner) const;
  void fetch();

  MetaClient& meta_;
  Id revision_;
  std::map<Id, Rights> grants_;
  std::map<Id, std::string> names_;  // Of datasets and volumes, for the prefixes.
  bool is_fetching_ = false;
  std::vector<Callback<void>> waiting_;  // For a fetch that has yet to begin.
  Lifetime lifetime_;
};

}  // namespace stokefs
