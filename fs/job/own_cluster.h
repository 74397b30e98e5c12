// A metadata service that lasts for one run, in a directory of its own; and for a temporary
// cluster, a store too. The directory is laid out as `stokefs up` would.
#pragma once

#include "fs/job/relay.h"
#include "transport/cluster_file.h"

namespace stokefs::job {

class OwnCluster {
 public:
  // If it is for a volume and this run is killed, later ones warn of it and do not clear it away.
  static Result<std::unique_ptr<OwnCluster>> start_temporary(const std::string& volume,
                                                             Relay& relay);
  static Result<std::unique_ptr<OwnCluster>> start_meta(const Path& directory, const Words& options,
                                                        Relay& relay);

  OwnCluster(const OwnCluster&) = delete;
  OwnCluster& operator=(const OwnCluster&) = delete;
  ~OwnCluster();

  [[nodiscard]] const ClusterFile& file() const { return file_; }

  // `check` may end the wait.
  Result<void> await_stores(size_t count, Relay& relay, const std::function<Result<void>()>& check);

  void keep_data() { keeps_data_ = true; }

  // For a temporary one that has been kept.
  [[nodiscard]] std::string way_to_drain() const;

 private:
  explicit OwnCluster(Path directory) : directory_(std::move(directory)) {}

  Path directory_;
  ClusterFile file_;
  std::vector<Service> services_;
  bool keeps_data_ = false;
};

}  // namespace stokefs::job
