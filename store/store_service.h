// A store: serves the blobs of one directory, and reports to the metadata service.
// It deletes a blob only on that service's order. Belongs to one event loop.
#pragma once

#include "meta/meta_client.h"
#include "store/blob_files.h"
#include "store/identity.h"
#include "store/protocol.h"
#include "transport/rpc_server.h"

namespace stokefs {

struct StoreOptions {
  Path directory;
  ListenOptions network;
  std::optional<uint64_t> capacity;
};

class StoreService {
 public:
  // Once this returns it is listening. It joins as soon as the metadata service answers.
  static Result<std::unique_ptr<StoreService>> start(Transport& transport,
                                                     const ClusterFile& cluster,
                                                     const StoreOptions& options);

  [[nodiscard]] const Address& address() const { return address_; }

  // Set once it should stop: the cluster refused it at the start, or its directory is gone.
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

 private:
  StoreService(Transport& transport, const ClusterFile& cluster, Path directory, Fd lock,
               const StoreIdentity& identity, std::unique_ptr<BlobDirectory> blobs);

  // Refuses a request that is meant for another store.
  bool is_mine(const Id& store, Exchange& exchange) const;
  void put(const wire::PutRequestData& request, const Buffer& sealed,
           const std::shared_ptr<Exchange>& exchange);
  void read(const wire::ReadRequestData& request, const std::shared_ptr<Exchange>& exchange);
  void sample(const std::shared_ptr<Exchange>& exchange);

  void beat();
  Result<void> obey(const wire::OrdersData& orders);
  void report_trouble(const Error& error);

  Transport& transport_;
  Path directory_;
  Fd lock_;
  StoreIdentity identity_;
  Address address_;
  RpcServer server_;
  MetaClient meta_;
  BlobFiles files_;

  bool joined_ = false;
  std::string trouble_;  // The last that was logged.
  std::optional<Error> failure_;
  bool deleting_ = false;
  std::vector<Id> deleted_;  // Not yet reported.
  Timer next_beat_;
};

}  // namespace stokefs
