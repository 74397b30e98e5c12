// The process that answers a mount's requests. For datasets, it holds nothing that it could not
// fetch again.
#pragma once

#include "core/signals.h"
#include "fs/dataset/file_system.h"
#include "fs/fuse/session.h"
#include "transport/http/metrics_server.h"

namespace stokefs {

struct WorkerOptions {
  ClusterFile cluster;
  FileSystemOptions file_system;
  Path log;  // Empty for a mount in the foreground.
  TransportChoice transport{};
  bool is_volume = false;
  SharedSocket metrics;
};

// What every kind of worker does first and last.
class Worker {
 public:
  // Waits for the catalog. Requests wait in the kernel meanwhile, where their callers can be
  // killed.
  static Result<std::unique_ptr<Worker>> start(const WorkerOptions& options);

  Worker(const WorkerOptions& options, std::unique_ptr<Cluster> cluster)
      : options_(options), cluster_(std::move(cluster)), stop_(cluster_->loop()) {}

  [[nodiscard]] Cluster& cluster() const { return *cluster_; }

  // As JSON.
  [[nodiscard]] std::string describe_stats(const MountCounters& counters) const;

  // Returns when the mount is gone, or a stop signal has come. Requests are refused from then on.
  void serve(Session& session, SharedState& shared, Responder& responder, const Action& after_turn);

 private:
  const WorkerOptions& options_;
  std::unique_ptr<Cluster> cluster_;
  StopSignal stop_;
  bool is_mounted_ = true;
  Completion take_turn_;
  Lifetime lifetime_;
};

Result<void> serve_datasets(Session& session, SharedState& shared, const WorkerOptions& options);

}  // namespace stokefs
