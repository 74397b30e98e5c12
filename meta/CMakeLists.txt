# All that clients link.
stokefs_library(meta_protocol
  SCHEMAS protocol/index.fbs protocol/protocol.fbs protocol/volume_protocol.fbs
  PUBLIC stokefs_transport)
stokefs_precompile(stokefs_meta_protocol)
stokefs_unit(stokefs_meta_protocol protocol
  protocol/dataset_name.cpp protocol/meta_client.cpp protocol/segment.cpp
  protocol/segment_builder.cpp protocol/segment_packing.cpp protocol/volume_protocol.cpp)

stokefs_library(meta_server
  SCHEMAS database/records.fbs
  PUBLIC stokefs_meta_protocol
  PRIVATE RocksDb)
stokefs_precompile(stokefs_meta_server)
stokefs_unit(stokefs_meta_server service
  database/syncer.cpp server/authorizer.cpp server/backup.cpp server/catalog_publisher.cpp
  server/cohort_table.cpp server/dataset_requests.cpp server/grant_table.cpp server/job_table.cpp
  server/meta_directory.cpp server/meta_metrics.cpp
  server/meta_service.cpp server/meta_state.cpp server/stage_requests.cpp
  server/store_requests.cpp server/swarm_table.cpp server/tenant_requests.cpp)
stokefs_unit(stokefs_meta_server versions
  database/blob_table.cpp database/database.cpp database/replica.cpp
  server/eviction_survey.cpp server/leases.cpp server/owner_table.cpp
  server/reaper.cpp server/receipt_table.cpp server/retention.cpp server/version_table.cpp)
stokefs_unit(stokefs_meta_server loads
  server/load_requests.cpp server/load_table.cpp server/loader_set.cpp)
stokefs_unit(stokefs_meta_server stores
  server/copy_keeper.cpp server/placement.cpp server/repair_queue.cpp server/repair_step.cpp
  server/rebalancer.cpp server/store_table.cpp server/survey.cpp)
stokefs_unit(stokefs_meta_server volume_service
  server/drain_operations.cpp server/listener_table.cpp
  server/volume_authorizer.cpp server/volume_limits.cpp server/volume_operations.cpp
  server/volume_service.cpp volume/directory_leases.cpp volume/session_table.cpp
  volume/volume_table.cpp)
stokefs_unit(stokefs_meta_server volume_records
  volume/changes.cpp volume/content.cpp volume/directory_tree.cpp volume/drain_coordinator.cpp
  volume/files.cpp volume/folder_heights.cpp volume/locks.cpp volume/mapping_table.cpp
  volume/mirrors.cpp volume/round.cpp volume/save_tracker.cpp volume/stand_ins.cpp
  volume/transaction.cpp)

stokefs_library(meta_failover
  SCHEMAS failover/log.fbs
  PUBLIC stokefs_meta_server
  PRIVATE stokefs_http_client OpenSSL::Crypto nlohmann_json::nlohmann_json)
stokefs_precompile(stokefs_meta_failover)
stokefs_unit(stokefs_meta_failover failover
  failover/database_copy.cpp failover/etcd.cpp failover/follower.cpp failover/log_client.cpp
  failover/log_writer.cpp failover/meta_node.cpp failover/standby_requests.cpp)
