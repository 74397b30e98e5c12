#include "meta/protocol/meta_client.h"

namespace stokefs {

MetaClient::MetaClient(Transport& transport, const ClusterFile& cluster)
    : RpcClient(transport.loop(), cluster.credential, "the metadata service",
                [&transport, known = cluster, tried = false]() mutable -> Result<Route> {
                  if (std::exchange(tried, true)) {
                    const auto now = ClusterFile::read(known.path);
                    if (now && now->credential.key.matches(known.credential.key.bytes)) {
                      known.meta = now->meta;
                    }
                  }
                  return Route{&transport, known.meta};
                }) {}

}  // namespace stokefs
