stokefs_library(meta
  SOURCES backup.cpp blob_table.cpp copy_keeper.cpp database.cpp dataset_name.cpp gate.cpp
          grant_table.cpp job_table.cpp leases.cpp meta_client.cpp meta_metrics.cpp meta_service.cpp
          placement.cpp receipt_table.cpp repair_queue.cpp repair_step.cpp retention.cpp segment.cpp
          segment_builder.cpp store_table.cpp survey.cpp syncer.cpp version_table.cpp
          scratch/changes.cpp scratch/content.cpp scratch/directory_leases.cpp scratch/draft.cpp
          scratch/drain_desk.cpp scratch/files.cpp scratch/gate.cpp scratch/locks.cpp
          scratch/operations.cpp scratch/protocol.cpp scratch/round.cpp scratch/service.cpp
          scratch/session_table.cpp scratch/tree.cpp scratch/volume_table.cpp
  SCHEMAS index.fbs protocol.fbs records.fbs scratch.fbs
  PUBLIC stokefs_transport
  PRIVATE RocksDb)
