stokefs_library(meta
  SOURCES blob_table.cpp database.cpp dataset_name.cpp meta_client.cpp meta_service.cpp segment.cpp
          segment_builder.cpp store_table.cpp version_table.cpp
  SCHEMAS index.fbs protocol.fbs records.fbs
  PUBLIC stokefs_transport
  PRIVATE RocksDb)
