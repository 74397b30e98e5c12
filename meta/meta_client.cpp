#include "meta/meta_client.h"

namespace stokefs {

MetaClient::MetaClient(Transport& transport, const ClusterFile& cluster)
    : RpcClient(transport, cluster.key, "the metadata service",
                [known = cluster, tried = false]() mutable -> Result<Address> {
                  if (std::exchange(tried, true)) {
                    const auto now = ClusterFile::read(known.path);
                    if (now && now->key.matches(known.key.bytes)) {
                      known.meta = now->meta;
                    }
                  }
                  return known.meta;
                }) {}

}  // namespace stokefs
