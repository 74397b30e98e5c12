// The metadata service: answers the methods of protocol.h from one RocksDB directory.
// Belongs to one event loop, and does all of its work on that thread.
#pragma once

#include <list>
#include <memory>

#include "meta/server/authorizer.h"
#include "meta/server/backup.h"
#include "meta/server/cohort_table.h"
#include "meta/server/copy_keeper.h"
#include "meta/server/job_table.h"
#include "meta/server/receipt_table.h"
#include "meta/server/retention.h"
#include "meta/server/volume_service.h"
#include "transport/cluster_file.h"
#include "transport/rpc_server.h"

namespace stokefs {

struct MetaOptions {
  Path directory;
  ListenOptions network;
  Duration lease = 24h;                        // How long a silent stage keeps its blobs.
  bool recover = false;                        // As for Database::open.
  Path restore;                                // A backup's directory, to make the database from.
  uint8_t replicas = 1;                        // For stages that do not say.
  Duration repair_after = 30s;                 // As for StoreTable.
  std::optional<uint64_t> repair_bytes_per_s;  // As for RepairQueue.
  Duration mount_lease = 30s;    // How long a silent mount of a volume keeps its locks.
  std::optional<bool> encrypts;  // It is remembered.
};

class MetaService {
 public:
  // Once this returns, it is listening and has written the cluster file.
  static Result<std::unique_ptr<MetaService>> start(Transport& transport,
                                                    const MetaOptions& options);

  [[nodiscard]] const ClusterFile& cluster_file() const { return cluster_file_; }

  // Set once it should stop.
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

  // Its disk has refused a write, and takes them again. Only a new service can go on from there.
  [[nodiscard]] bool wants_restart() const { return wants_restart_; }

  [[nodiscard]] Metrics metrics() const;

 private:
  struct Watcher {
    std::shared_ptr<Exchange> exchange;
    Deadline answer_by;
  };

  MetaService(Transport& transport, const MetaOptions& options, Fd lock,
              std::unique_ptr<Database> database, const Id& cluster, const Credential& credential);

  // For what its caller goes on to count on, and would not send again after a power cut.
  template <class Response>
  void reply_when_durable(const std::shared_ptr<Exchange>& exchange,
                          const Result<Response>& response);

  void serve_readers();
  void serve_stages();
  void serve_sharing();
  void serve_retention();
  void serve_stores();
  void serve_tenants();

  wire::CatalogData catalog() const;
  Result<wire::PlacementsData> placements(const wire::SegmentRequestData& request,
                                          const Buffer& bytes) const;
  Result<wire::PlacementsData> locate(std::span<const Id> blobs) const;
  Result<wire::LeaseData> begin_upload(wire::UploadData upload);
  Result<wire::PublishedData> publish(const wire::PublishRequestData& request);
  Result<void> abort_upload(const wire::AbortRequestData& request);
  Result<wire::OrdersData> hear(const wire::HeartbeatData& heartbeat);
  Result<void> check_mark(const wire::HeartbeatData& heartbeat);
  Result<wire::RetirementData> retire(const wire::RetireRequestData& request);
  void on_stores_changed();

  void answer_watchers(Deadline due_by);
  void announce_change();
  void tend_directory();
  void await_disk(const Error& cause);
  void do_periodic_work();
  void catch_up();
  void tick();

  Fd lock_;
  Fd hold_;
  std::unique_ptr<Database> database_;
  Id cluster_;
  ClusterFile cluster_file_;
  BlobTable blobs_;
  StoreTable stores_;
  VersionTable versions_;
  scratch::VolumeTable volumes_;
  GrantTable grants_;
  Authorizer authorizer_;
  JobTable jobs_;
  CohortTable cohorts_;
  CopyKeeper copies_;
  ReceiptTable receipts_;
  Retention retention_;
  BackupSource backups_;
  Syncer syncer_;
  scratch::Service scratch_;
  uint8_t default_replicas_;
  Deadline stores_changed_;

  Id revision_ = Id::random();
  RpcServer server_;
  std::list<Watcher> watchers_;  // In order of arrival.
  std::optional<Error> failure_;
  Result<void> last_tick_;
  bool cluster_file_was_missing_ = false;
  bool awaits_disk_ = false;
  bool wants_restart_ = false;
  Timer tick_;
  Timer next_slice_;
};

}  // namespace stokefs
