// A metadata service that lasts for one run, in a directory of its own; and for a temporary
// cluster, a store too. The directory is laid out as `stokefs up` would.
#pragma once

#include "fs/job/relay.h"
#include "transport/cluster_file.h"

namespace stokefs::job {

class OwnCluster {
 public:
  // With `may_be_precious`, no later run clears it away if this one is killed.
  static Result<std::unique_ptr<OwnCluster>> start_temporary(bool may_be_precious, Relay& relay);
  static Result<std::unique_ptr<OwnCluster>> start_meta(const Path& directory, const Words& options,
                                                        Relay& relay);

  OwnCluster(const OwnCluster&) = delete;
  OwnCluster& operator=(const OwnCluster&) = delete;
  ~OwnCluster();

  [[nodiscard]] const Path& directory() const { return directory_; }
  [[nodiscard]] const ClusterFile& file() const { return file_; }

  // `check` may end the wait.
  Result<void> await_stores(size_t count, Relay& relay, const std::function<Result<void>()>& check);

  void keep_data();

 private:
  explicit OwnCluster(Path directory) : directory_(std::move(directory)) {}

  Path directory_;
  ClusterFile file_;
  std::vector<Service> services_;
  bool keeps_data_ = false;
};

}  // namespace stokefs::job
