// A metadata service that lasts for one run, in a directory of its own; and for a temporary
// cluster, a store too. The directory is laid out as `stokefs up` would.
#pragma once

#include "job/relay.h"
#include "transport/cluster_file.h"

namespace stokefs::job {

constexpr std::string_view kTemporaryPrefix = "cluster-";

// Within a temporary cluster's directory.
constexpr const char* kPreciousName = "precious";  // Has a LeftVolume, as two lines.
constexpr const char* kOwnerName = "owner";        // Its run has this locked.

// Each is empty if it is not known.
struct LeftVolume {
  std::string name;
  std::string target;  // In normal form.
};

LeftVolume volume_left_in(const Path& directory);

// The commands, for a temporary cluster that has been left.
std::string way_to_drain_from(const Path& directory);

class OwnCluster {
 public:
  // If it is for a volume and this run is killed, later ones do not clear it away unless they have
  // drained it.
  static Result<std::unique_ptr<OwnCluster>> start_temporary(const LeftVolume& volume,
                                                             Relay& relay);

  // Starts one that a run has left. Its data is kept unless it is told otherwise.
  static Result<std::unique_ptr<OwnCluster>> resume(const Path& directory, Relay& relay);
  static Result<std::unique_ptr<OwnCluster>> start_meta(const Path& directory, const Words& options,
                                                        Relay& relay);

  OwnCluster(const OwnCluster&) = delete;
  OwnCluster& operator=(const OwnCluster&) = delete;
  ~OwnCluster();

  [[nodiscard]] const ClusterFile& file() const { return file_; }

  // `check` may end the wait.
  Result<void> await_stores(size_t count, Relay& relay, const std::function<Result<void>()>& check);

  void keep_data(bool keeps = true) { keeps_data_ = keeps; }

  // For a temporary one that has been kept.
  [[nodiscard]] std::string way_to_drain() const;

 private:
  explicit OwnCluster(Path directory) : directory_(std::move(directory)) {}

  Result<void> start_service(const Words& options, Relay& relay);
  Result<void> start_store(Relay& relay);

  Path directory_;
  Fd owner_lock_;
  ClusterFile file_;
  std::vector<Service> services_;
  bool keeps_data_ = false;
};

}  // namespace stokefs::job
