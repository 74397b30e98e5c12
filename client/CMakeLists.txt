stokefs_library(client
  SCHEMAS peer/messages.fbs
  PUBLIC stokefs_store_client)
stokefs_precompile(stokefs_client)

# What libstokefs takes.
stokefs_unit(stokefs_client reading
  api/batch_reader.cpp api/connection.cpp api/pack_cache.cpp api/pack_shuffle.cpp
  api/sample_index.cpp api/samples.cpp catalog_watcher.cpp cluster.cpp defaults.cpp follow.cpp
  meta_services.cpp
  index.cpp read/prefetch.cpp read/read_cache.cpp segment_cache.cpp use_reporter.cpp)

stokefs_unit(stokefs_client client
  blob_reservations.cpp blob_sender.cpp disk_cache/cache_directory.cpp disk_cache/cached_blob.cpp
  disk_cache/local_cache.cpp job_identity.cpp job_version.cpp mount_table.cpp
  read/bypass_policy.cpp read/file_reader.cpp read/neighbour_policy.cpp read/pass_reporter.cpp
  retire.cpp segment_spill.cpp tree_reader.cpp verify.cpp)
stokefs_unit(stokefs_client peers
  peer/link.cpp peer/link_table.cpp peer/membership.cpp peer/peers.cpp peer/relay_cache.cpp
  peer/roster.cpp peer/router.cpp peer/server.cpp peer/sharing_policy.cpp peer/source_chain.cpp
  peer/split_read.cpp peer/swarm.cpp peer/verifier.cpp)
stokefs_unit(stokefs_client volume_link
  volume/blocking_volume.cpp volume/compactor.cpp volume/directory_cache.cpp
  volume/known_names.cpp volume/volume_link.cpp)
stokefs_unit(stokefs_client volume_files
  volume/blob_builder.cpp volume/close_tracker.cpp volume/content_reader.cpp volume/fetch.cpp
  volume/file_system.cpp volume/file_table.cpp volume/lock_client.cpp volume/lock_holders.cpp
  volume/mapped_pages.cpp volume/open_file.cpp volume/outbox.cpp volume/write_queue.cpp)

# The C interface. Of the static libraries it takes only what it uses, and it exports nothing else.
add_library(libstokefs SHARED api/stokefs.cpp)
target_link_libraries(libstokefs PRIVATE stokefs_client)
target_link_options(libstokefs PRIVATE LINKER:--as-needed LINKER:-z,nodelete
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
target_compile_definitions(libstokefs PRIVATE STOKEFS_VERSION="${PROJECT_VERSION}")
target_include_directories(libstokefs INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/api>)
set_target_properties(libstokefs PROPERTIES
  OUTPUT_NAME stokefs EXPORT_NAME stokefs VERSION ${PROJECT_VERSION} SOVERSION 0
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_subdirectory(intercept)
