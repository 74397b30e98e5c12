// Holds the requests about datasets to what their senders' grants allow.
#pragma once

#include "meta/server/grant_table.h"
#include "meta/server/version_table.h"
#include "transport/rpc_server.h"

namespace stokefs {

// Whether an upload or a session may not have this id. Whatever holds blobs under an id frees them
// as it ends, and a grant's holder knows the ids of things that it may only read.
Result<void> check_id_is_free(const Database& database, const Id& id);

class Authorizer {
 public:
  Authorizer(const Database& database, const GrantTable& grants, const BlobTable& blobs,
             VersionTable& versions, const scratch::VolumeTable& volumes)
      : database_(database),
        grants_(grants),
        blobs_(blobs),
        versions_(versions),
        volumes_(volumes) {}

  void guard(RpcServer& server);

  // Without what the peer may not know of.
  [[nodiscard]] Result<wire::CatalogData> shown(wire::CatalogData catalog, const Peer& peer) const;
  [[nodiscard]] Result<wire::UploadsData> shown(wire::UploadsData uploads, const Peer& peer) const;

  [[nodiscard]] bool may_read(const Peer& peer, const Id& version) const;

  Result<void> check_put(const wire::PutCheckData& put) const;

 private:
  template <class Request, class Response, class Check>
  void permit(RpcServer& server, Method<Request, Response> method, Check check);
  void guard_readers(RpcServer& server);
  void guard_writers(RpcServer& server);

  // Of a version, an upload or a volume. Empty if there is none.
  [[nodiscard]] std::string name_of(const Id& id) const;

  // An unknown id passes, for the request itself to refuse.
  Result<void> check_read(const Rights& rights, const Id& id) const;
  Result<void> check_write(const Rights& rights, const Id& id) const;
  Result<void> check_owner(const Rights& rights, const Id& owner) const;
  Result<void> check_sharing(const Rights& rights, wire::ReceiptsRequestData& request) const;

  const Database& database_;
  const GrantTable& grants_;
  const BlobTable& blobs_;
  VersionTable& versions_;
  const scratch::VolumeTable& volumes_;
};

}  // namespace stokefs
