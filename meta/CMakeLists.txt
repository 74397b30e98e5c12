stokefs_library(meta
  SCHEMAS index.fbs protocol.fbs records.fbs scratch.fbs
  PUBLIC stokefs_transport
  PRIVATE RocksDb)
stokefs_precompile(stokefs_meta)

# Apart from the rest, so that libstokefs does not load RocksDB.
stokefs_unit(stokefs_meta client
  dataset_name.cpp meta_client.cpp segment.cpp segment_builder.cpp scratch/protocol.cpp)

stokefs_unit(stokefs_meta service
  backup.cpp cohort_table.cpp gate.cpp grant_table.cpp job_table.cpp meta_metrics.cpp
  meta_service.cpp meta_service_requests.cpp syncer.cpp)
stokefs_unit(stokefs_meta versions
  blob_table.cpp database.cpp eviction_survey.cpp leases.cpp reaper.cpp receipt_table.cpp
  retention.cpp version_table.cpp)
stokefs_unit(stokefs_meta stores
  copy_keeper.cpp placement.cpp repair_queue.cpp repair_step.cpp store_table.cpp survey.cpp)
stokefs_unit(stokefs_meta volume_service
  scratch/directory_leases.cpp scratch/drain_operations.cpp scratch/gate.cpp scratch/operations.cpp
  scratch/service.cpp scratch/session_table.cpp scratch/volume_table.cpp)
stokefs_unit(stokefs_meta volume_records
  scratch/changes.cpp scratch/content.cpp scratch/draft.cpp scratch/drain_desk.cpp scratch/files.cpp
  scratch/locks.cpp scratch/mapping_table.cpp scratch/mirrors.cpp scratch/round.cpp
  scratch/save_tracker.cpp scratch/tree.cpp)
