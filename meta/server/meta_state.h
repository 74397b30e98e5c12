// The parts of the metadata service, over its one database: all that its requests read and change.
// Belongs to one event loop.
#pragma once

#include "meta/server/backup.h"
#include "meta/server/catalog_publisher.h"
#include "meta/server/cohort_table.h"
#include "meta/server/job_table.h"
#include "meta/server/load_table.h"
#include "meta/server/meta_options.h"
#include "meta/server/receipt_table.h"
#include "meta/server/swarm_table.h"
#include "meta/server/volume_service.h"

namespace stokefs {

struct MetaState {
  MetaState(EventLoop& loop, const MetaOptions& options, Database& opened, const Id& id,
            const Key& key, const Id& leader_s_term);

  Result<void> load();

  // For when a store has come, moved or gone, or its standing has changed.
  void on_stores_changed();

  Database& database;
  const Id cluster;
  const Id term;  // Empty for a service that is alone.
  const uint8_t default_replicas;
  BlobTable blobs;
  StoreTable stores;
  VersionTable versions;
  scratch::VolumeTable volumes;
  GrantTable grants;
  OwnerTable owners;
  Authorizer authorizer;
  JobTable jobs;
  CohortTable cohorts;
  SwarmTable swarms;
  CopyKeeper copies;
  ReceiptTable receipts;
  Retention retention;
  LoadTable loads;
  CatalogPublisher catalog;
  BackupSource backups;
  Syncer syncer;
  scratch::Service volume_service;
  Deadline stores_changed;
};

}  // namespace stokefs
