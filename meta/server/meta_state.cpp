#include "meta/server/meta_state.h"

#include "transport/common/signing.h"

namespace stokefs {

MetaState::MetaState(EventLoop& loop, const MetaOptions& options, Database& opened, const Id& id,
                     const Key& key, const Id& leader_s_term)
    : database(opened),
      cluster(id),
      term(leader_s_term),
      default_replicas(options.replicas),
      blobs(database),
      stores(database, blobs, options.repair_after),
      versions(database, blobs, options.lease),
      volumes(database, blobs),
      grants(database, versions, volumes),
      owners({blobs, stores, versions, volumes, grants}),
      authorizer(database, grants, blobs, versions, volumes),
      jobs(database, versions, [this] { catalog.announce_change(); }),
      swarms(loop, stores, Signer(key).public_key()),
      copies(loop, database, blobs, stores, versions, volumes, options),
      receipts(database, blobs, stores),
      retention(blobs, stores, versions, owners),
      loads({database, blobs, stores, versions, copies, receipts, retention,
             [this] { catalog.announce_change(); }}),
      catalog({versions, stores, volumes, copies, retention, authorizer}),
      backups(database, cluster),
      syncer(loop, database),
      volume_service(loop,
                     {database, blobs, stores, volumes, copies, syncer, grants, owners, loads},
                     options.replicas, options.mount_lease) {}

Result<void> MetaState::load() {
  TRY(blobs.load());
  TRY(stores.load());
  TRY(versions.load());
  TRY(loads.load());
  TRY(volumes.load());
  TRY(grants.load());
  TRY(volume_service.load());
  retention.start(database.has_log());
  return {};
}

void MetaState::on_stores_changed() {
  stores_changed = Clock::now();
  copies.on_stores_changed();
  catalog.announce_change();
}

}  // namespace stokefs
