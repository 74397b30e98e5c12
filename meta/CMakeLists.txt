stokefs_library(meta
  SOURCES backup.cpp blob_table.cpp copy_keeper.cpp database.cpp dataset_name.cpp leases.cpp
          meta_client.cpp meta_service.cpp placement.cpp receipt_table.cpp repair_queue.cpp
          repair_step.cpp retention.cpp segment.cpp segment_builder.cpp store_table.cpp survey.cpp
          version_table.cpp
  SCHEMAS index.fbs protocol.fbs records.fbs
  PUBLIC stokefs_transport
  PRIVATE RocksDb)
