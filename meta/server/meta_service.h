// The metadata service: owns one RocksDB directory, serves the requests of requests.h from it, and
// drives the periodic work. Belongs to one event loop, and does all of its work on that thread.
#pragma once

#include <memory>

#include "meta/server/meta_directory.h"
#include "meta/server/meta_state.h"
#include "transport/rpc_server.h"

namespace stokefs {

// For a service that leads others. Its database then has a WriteLog.
struct Leadership {
  Id term;  // As in the stores' orders.
  ReplyGate gate;
};

class MetaService {
 public:
  // Once this returns, it is listening and has written the cluster file.
  static Result<std::unique_ptr<MetaService>> start(Transport& transport,
                                                    const MetaOptions& options);
  static Result<std::unique_ptr<MetaService>> start(Transport& transport,
                                                    const MetaOptions& options,
                                                    std::shared_ptr<MetaDirectory> directory,
                                                    const Leadership& leadership = {});

  [[nodiscard]] const std::vector<wire::VersionInfoData>& versions() const {
    return state_.versions.published();
  }
  [[nodiscard]] const ClusterFile& cluster_file() const { return directory_->file(); }

  // Tells clients and stores where all of the cluster's metadata services are.
  void set_services(std::vector<std::string> addresses) {
    state_.catalog.set_services(std::move(addresses));
  }

  // Set once it should stop.
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

  // Its disk has refused a write, and takes them again. Only a new service can go on from there.
  [[nodiscard]] bool wants_restart() const { return wants_restart_; }

  [[nodiscard]] Metrics metrics() const;

 private:
  MetaService(Transport& transport, const MetaOptions& options,
              std::shared_ptr<MetaDirectory> directory, const Id& cluster,
              const Leadership& leadership);

  void await_disk(const Error& cause);
  void do_periodic_work();
  void catch_up();
  void tick();

  std::shared_ptr<MetaDirectory> directory_;
  MetaState state_;
  RpcServer server_;
  std::optional<Error> failure_;
  Result<void> last_tick_;
  bool awaits_disk_ = false;
  bool wants_restart_ = false;
  Timer tick_;
  Timer next_slice_;
};

}  // namespace stokefs
