// What `stokefs meta` runs: a metadata service that is alone, or one of several that share an etcd,
// which is by turns a standby and the leader. Belongs to one event loop.
#pragma once

#include "meta/failover/follower.h"
#include "meta/failover/log_writer.h"
#include "meta/server/meta_service.h"

namespace stokefs {

struct FailoverOptions {
  std::shared_ptr<Etcd> etcd;         // Null for a service that is alone.
  std::optional<ClusterFile> joined;  // Has the key, for one whose database is empty.
  std::map<std::string, wire::ServiceStateData> others;  // For one that leaves without etcd.
  bool is_restart = false;                               // Within one process.
};

class MetaNode {
 public:
  // Once this returns, it is listening.
  static Result<std::unique_ptr<MetaNode>> start(Transport& transport, const MetaOptions& options,
                                                 const FailoverOptions& failover);
  MetaNode(const MetaNode&) = delete;
  MetaNode& operator=(const MetaNode&) = delete;
  ~MetaNode();

  // Null while it is a standby.
  [[nodiscard]] const MetaService* service() const { return service_.get(); }
  [[nodiscard]] const ClusterFile& cluster_file() const { return directory_->file(); }

  // As a MetaService's.
  [[nodiscard]] std::optional<Error> failure() const;
  [[nodiscard]] bool wants_restart() const;
  [[nodiscard]] Metrics metrics() const;

  // Stops serving. If it leads, it runs the loop until it has let another take over at once.
  void resign();

 private:
  class SharedPort;

  MetaNode(Transport& transport, MetaOptions options, std::shared_ptr<MetaDirectory> directory);

  Result<void> stand_by();
  Result<void> lead(const wire::LogHeadData& head, int64_t revision);
  void stop_leading(const Error& reason);
  Result<void> change_role();
  void review_soon();
  void review();

  Transport& transport_;
  MetaOptions options_;
  std::shared_ptr<MetaDirectory> directory_;
  Follower::Options following_;
  std::unique_ptr<SharedPort> port_;
  std::unique_ptr<LogClient> log_;

  // The first two, or the last two.
  std::unique_ptr<Follower> follower_;
  std::unique_ptr<RpcServer> standby_server_;
  std::unique_ptr<LogWriter> writer_;
  std::unique_ptr<MetaService> service_;

  std::vector<std::string> services_;  // As in the cluster file.
  uint64_t takeovers_ = 0;
  std::optional<Error> failure_;
  bool wants_restart_ = false;
  Timer next_review_;
};

}  // namespace stokefs
