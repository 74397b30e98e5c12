// Fetches the leader's whole database, for a standby that the log cannot bring up to date. The copy
// replaces the standby's own when its directory is next opened. Belongs to one event loop.
#pragma once

#include "meta/protocol/protocol.h"
#include "meta/server/meta_directory.h"
#include "transport/rpc_client.h"

namespace stokefs {

class DatabaseCopy {
 public:
  DatabaseCopy(Transport& transport, const MetaDirectory& directory, const Address& leader);

  // Set once it has ended.
  [[nodiscard]] const std::optional<Result<void>>& outcome() const { return outcome_; }

 private:
  Result<void> begin();
  void ask();
  Result<void> take(wire::BackupPageData page);

  Path directory_;
  RpcClient leader_;
  wire::BackupRequestData request_{.backup = Id::random()};
  std::unique_ptr<Database> copy_;
  std::optional<Result<void>> outcome_;
};

}  // namespace stokefs
