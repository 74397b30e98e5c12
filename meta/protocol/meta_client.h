// A connection to the metadata service, or to the one that leads of several.
#pragma once

#include "meta/protocol/protocol.h"
#include "transport/cluster_file.h"
#include "transport/rpc_client.h"

namespace stokefs {

// Reads the cluster file again before each attempt to connect, so it follows a service that has
// come back at another address.
class MetaClient : public RpcClient {
 public:
  MetaClient(Transport& transport, ClusterFile cluster);

  // All services, as the leader knows them. The cluster file may be older than some.
  void learn_of(const std::vector<std::string>& services);

  // Has the service send the replies that it holds back as unawaited.
  void hasten_replies();

  [[nodiscard]] bool knows_several() const { return candidates_.size() > 1; }

  // Of the present or last connection.
  [[nodiscard]] const Address& address() const { return current_; }

 private:
  Address next_address();
  void read_file_again();
  void list_candidates();

  ClusterFile file_;
  std::vector<std::string> learnt_;
  std::vector<Address> candidates_;
  std::map<std::string, Deadline> avoided_until_;  // Those that have been silent.
  Address current_;
  bool has_tried_ = false;
};

}  // namespace stokefs
