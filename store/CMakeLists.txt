stokefs_library(store_client
  SCHEMAS protocol/requests.fbs
  PUBLIC stokefs_meta_protocol)
stokefs_precompile(stokefs_store_client)
stokefs_unit(stokefs_store_client client
  client/blob_reader.cpp client/direct_reader.cpp client/gather.cpp client/proof_cache.cpp
  client/rdma_paths.cpp client/store_client.cpp client/store_link.cpp protocol/blob.cpp)
target_sources(stokefs_store_client PRIVATE protocol/proof.cpp)

stokefs_library(store_server
  PUBLIC stokefs_store_client)
stokefs_precompile(stokefs_store_server)
stokefs_unit(stokefs_store_server server
  server/access.cpp server/blob_directory.cpp server/blob_files.cpp server/checker.cpp
  server/fair_queue.cpp server/identity.cpp server/inventory.cpp server/jobs.cpp
  server/membership.cpp server/repairer.cpp server/scrubber.cpp server/store_service.cpp)
