// Moves the large indexes that earlier releases have staged from the metadata service to the
// stores. Each version reads as it is until its turn, and throughout. It works on threads of its
// own, and destroying it interrupts it.
#pragma once

#include <thread>

#include "core/cancel_token.h"
#include "meta/protocol/protocol.h"
#include "transfer/stage/context.h"
#include "transport/cluster_file.h"

namespace stokefs {

class IndexMigration {
 public:
  // It needs the cluster's key. The stop signals must be blocked.
  IndexMigration(ClusterFile file, std::vector<wire::VersionInfoData> versions);
  ~IndexMigration();

 private:
  void run();
  Result<void> migrate(const wire::VersionInfoData& version);

  ClusterFile file_;
  std::vector<wire::VersionInfoData> versions_;
  CancelToken stop_;
  std::mutex mutex_;
  CancelToken* attempt_ = nullptr;
  std::thread thread_;
};

}  // namespace stokefs
