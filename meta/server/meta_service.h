// The metadata service: owns one RocksDB directory, serves the requests of requests.h from it, and
// drives the periodic work. Belongs to one event loop, and does all of its work on that thread.
#pragma once

#include <memory>

#include "meta/server/meta_state.h"
#include "transport/cluster_file.h"
#include "transport/rpc_server.h"

namespace stokefs {

class MetaService {
 public:
  // Once this returns, it is listening and has written the cluster file.
  static Result<std::unique_ptr<MetaService>> start(Transport& transport,
                                                    const MetaOptions& options);

  [[nodiscard]] const std::vector<wire::VersionInfoData>& versions() const {
    return state_.versions.published();
  }
  [[nodiscard]] const ClusterFile& cluster_file() const { return cluster_file_; }

  // Set once it should stop.
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

  // Its disk has refused a write, and takes them again. Only a new service can go on from there.
  [[nodiscard]] bool wants_restart() const { return wants_restart_; }

  [[nodiscard]] Metrics metrics() const;

 private:
  MetaService(Transport& transport, const MetaOptions& options, Fd lock,
              std::unique_ptr<Database> database, const Id& cluster, const Credential& credential);

  void tend_directory();
  void await_disk(const Error& cause);
  void do_periodic_work();
  void catch_up();
  void tick();

  Fd lock_;
  Fd hold_;
  std::unique_ptr<Database> database_;
  ClusterFile cluster_file_;
  MetaState state_;
  RpcServer server_;
  std::optional<Error> failure_;
  Result<void> last_tick_;
  bool cluster_file_was_missing_ = false;
  bool awaits_disk_ = false;
  bool wants_restart_ = false;
  Timer tick_;
  Timer next_slice_;
};

}  // namespace stokefs
