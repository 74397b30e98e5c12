// A connection to the metadata service.
#pragma once

#include "meta/protocol/protocol.h"
#include "transport/cluster_file.h"
#include "transport/rpc_client.h"

namespace stokefs {

// Reads the cluster file again before each attempt to connect, so it follows a service that has
// come back at another address.
class MetaClient : public RpcClient {
 public:
  MetaClient(Transport& transport, const ClusterFile& cluster);
};

}  // namespace stokefs
