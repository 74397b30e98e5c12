// Carries out the metadata service's tasks on a store: copies blobs from other stores, and drops
// copies that are no longer needed. Belongs to the store's loop.
#pragma once

#include "store/client/store_client.h"
#include "store/server/checker.h"

namespace stokefs {

class Repairer {
 public:
  Repairer(StoreClient& stores, BlobFiles& files, Checker& checker, Reporter report)
      : stores_(stores), files_(files), checker_(checker), report_(std::move(report)) {}

  // Begins it, unless the blob is in hand or too much is. The service repeats its tasks.
  void offer(const wire::TaskData& task);

  // A store that is dropping a blob vouches for it to no other. So of two stores that are each told
  // to rely on the other, at most one goes on.
  [[nodiscard]] bool is_dropping(const Id& blob) const;

 private:
  void copy(const wire::TaskData& task);
  void drop(const wire::TaskData& task, size_t vouched);
  void finish(const wire::TaskData& task, const Result<void>& outcome);

  StoreClient& stores_;
  BlobFiles& files_;
  Checker& checker_;
  Reporter report_;
  std::map<Id, bool> in_hand_;  // Whether it is being dropped.
  Lifetime lifetime_;
};

}  // namespace stokefs
