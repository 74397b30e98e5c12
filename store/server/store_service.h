// A store: serves the blobs of one directory, and keeps them sound with the metadata service's
// help. It deletes a blob only on that service's order. Belongs to one event loop.
#pragma once

#include "store/server/access.h"
#include "store/server/jobs.h"
#include "store/server/membership.h"
#include "store/server/repairer.h"
#include "store/server/scrubber.h"
#include "transport/rpc_server.h"

namespace stokefs {

struct StoreOptions {
  Path directory;
  ListenOptions network;
  std::optional<uint64_t> capacity;
  std::optional<uint64_t> max_bytes_per_s;
  Duration scrub_interval = 7 * 24h;
  bool delete_unknown = false;  // As for Inventory.
  bool lends_pages = false;     // As for RpcServer. The process must then ignore SIGPIPE.
};

class StoreService {
 public:
  // Once this returns it is listening. It joins as soon as the metadata service answers.
  static Result<std::unique_ptr<StoreService>> start(Transports& transports,
                                                     const ClusterFile& cluster,
                                                     const StoreOptions& options);

  [[nodiscard]] const Address& address() const { return address_; }

  // Set once it should stop: the cluster refused it at the start, or its directory is gone.
  [[nodiscard]] const std::optional<Error>& failure() const { return membership_.failure(); }

  [[nodiscard]] Metrics metrics() const;

 private:
  StoreService(Transports& transports, const ClusterFile& cluster, const StoreOptions& options,
               Fd lock, const StoreIdentity& identity, std::unique_ptr<BlobDirectory> blobs);

  // Refuses a request that is meant for another store, or whose grant has been revoked.
  template <class Request, class Response, class Handler>
  void serve(Method<Request, Response> method, Handler handler);

  Result<uint16_t> listen(const ListenOptions& network, uint16_t last_port);
  void list_rdma_hosts();
  void measure_speed(std::optional<uint64_t> max_bytes_per_s);
  Result<wire::HeartbeatData> describe();

  void put(const wire::PutRequestData& request, const Buffer& sealed,
           const std::shared_ptr<Exchange>& exchange);
  void read(const wire::ReadRequestData& request, const std::shared_ptr<Exchange>& exchange);
  void read_range(const BlobFiles::Asker& reader, const wire::BlockRangeData& range,
                  Callback<Buffer> done);
  void check(const Id& blob, const std::shared_ptr<Exchange>& exchange);
  void sample(const std::shared_ptr<Exchange>& exchange);

  Transports& transports_;
  Path directory_;
  Fd lock_;
  Fd hold_;
  Id store_;
  Address address_;
  std::string bound_host_;
  uint16_t rdma_port_ = 0;
  std::vector<std::string> rdma_hosts_;
  Deadline next_rdma_listing_;
  uint64_t speed_bytes_per_s_ = 0;
  uint64_t read_bytes_ = 0;
  uint64_t written_bytes_ = 0;
  uint64_t failures_ = 0;
  Histogram read_us_;
  Histogram write_us_;
  Jobs jobs_;

  RpcServer server_;
  MetaClient meta_;
  Access access_;
  StoreClient others_;
  BlobFiles files_;
  Membership membership_;
  Checker checker_;
  Inventory inventory_;
  Scrubber scrubber_;
  Repairer repairer_;
  Signer signer_;
  WorkPool signers_;
};

}  // namespace stokefs
