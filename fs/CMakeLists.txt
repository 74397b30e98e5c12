stokefs_library(fs
  SCHEMAS drain.fbs job.fbs observe.fbs
  PUBLIC stokefs_store
  PRIVATE PkgConfig::ARCHIVE PkgConfig::CURL PkgConfig::FUSE PkgConfig::HTTPD
          OpenSSL::Crypto Prometheus nlohmann_json::nlohmann_json pugixml::pugixml
          ZLIB::ZLIB Iconv::Iconv)
target_compile_definitions(stokefs_fs PRIVATE FUSE_USE_VERSION=314 ZLIB_CONST)
stokefs_precompile(stokefs_fs)

# What libstokefs takes: it must not load FUSE, RocksDB, libcurl or libarchive.
stokefs_unit(stokefs_fs reading
  api/batch_reader.cpp api/engine.cpp api/pack_cache.cpp api/pack_shuffle.cpp api/sample_index.cpp
  api/samples.cpp client/cluster.cpp client/follow.cpp client/index.cpp client/prefetch.cpp
  client/use_reporter.cpp host/defaults.cpp)

stokefs_unit(stokefs_fs client
  client/blob_sender.cpp client/copy_out.cpp client/file_reader.cpp client/pass_reporter.cpp
  client/retire.cpp client/tree_reader.cpp client/verify.cpp cache/cache_directory.cpp
  cache/cached_blob.cpp cache/local_cache.cpp)
stokefs_unit(stokefs_fs drain
  drain/audit.cpp drain/drain.cpp drain/mirrors.cpp drain/piece_reader.cpp drain/plan.cpp
  drain/review.cpp drain/round.cpp)
stokefs_unit(stokefs_fs restore
  drain/create.cpp drain/reconcile.cpp drain/remove.cpp drain/restore.cpp drain/restored_tree.cpp
  drain/target_files.cpp)
stokefs_unit(stokefs_fs targets
  drain/directory_finishing.cpp drain/directory_staging.cpp drain/directory_target.cpp
  drain/entry.cpp drain/folders.cpp drain/record.cpp drain/record_log.cpp drain/target.cpp)
stokefs_unit(stokefs_fs s3
  drain/s3_target.cpp s3/bucket.cpp s3/connection.cpp)
stokefs_unit(stokefs_fs aws
  s3/http.cpp s3/key_cache.cpp s3/key_sources.cpp s3/settings.cpp s3/signature.cpp)
stokefs_unit(stokefs_fs fuse
  fuse/adapter.cpp fuse/file_system.cpp fuse/file_system_plans.cpp fuse/file_system_xattrs.cpp
  fuse/journal.cpp fuse/meter.cpp
  fuse/mount.cpp fuse/mount_table.cpp fuse/responder.cpp fuse/session.cpp fuse/shared_state.cpp
  fuse/stats.cpp fuse/supervisor.cpp fuse/top_level.cpp fuse/version_keeper.cpp fuse/worker.cpp)
stokefs_unit(stokefs_fs host
  host/doctor.cpp host/embedded.cpp host/job_identity.cpp host/memory.cpp host/process.cpp
  bench/bench.cpp bench/epoch.cpp warm/loader.cpp warm/warm.cpp)
stokefs_unit(stokefs_fs job
  job/agent.cpp job/bare_point.cpp job/child.cpp job/helper_step.cpp job/killed_runs.cpp
  job/node_mounts.cpp job/own_cluster.cpp job/place.cpp job/relay.cpp job/run.cpp job/sentinel.cpp
  job/stable_point.cpp job/team.cpp job/versions.cpp)
stokefs_unit(stokefs_fs observe
  observe/metrics_server.cpp observe/observer.cpp observe/recording.cpp observe/sample.cpp
  observe/verdict.cpp plan/admission.cpp plan/plan.cpp plan/plan_table.cpp plan/planner.cpp
  plan/submit.cpp)
stokefs_unit(stokefs_fs volume_mount
  scratch/adapter.cpp scratch/adapter_names.cpp scratch/chores.cpp scratch/directory_cache.cpp
  scratch/known_names.cpp scratch/listings.cpp scratch/mount.cpp scratch/remote.cpp
  scratch/volume_link.cpp)
stokefs_unit(stokefs_fs volume_files
  scratch/blob_builder.cpp scratch/fetch.cpp scratch/file_system.cpp scratch/file_system_closes.cpp
  scratch/file_system_locks.cpp scratch/mapped_pages.cpp scratch/open_file.cpp scratch/outbox.cpp
  scratch/read_windows.cpp scratch/write_queue.cpp)
stokefs_unit(stokefs_fs source
  archive/archive_reader.cpp archive/decompress.cpp archive/deflate64.cpp archive/library.cpp
  archive/member_xattrs.cpp
  archive/stream.cpp archive/zip_directory.cpp source/file_list.cpp source/file_xattrs.cpp
  source/glob.cpp source/holes.cpp source/link_rights.cpp source/list_reader.cpp source/local_source.cpp source/overrides.cpp
  source/path.cpp source/s3_source.cpp source/scratch_source.cpp source/selection.cpp)
stokefs_unit(stokefs_fs stage
  stage/bridge.cpp stage/lease.cpp stage/ledger.cpp stage/stage.cpp stage/team.cpp
  stage/uploader.cpp)
stokefs_unit(stokefs_fs packing
  stage/file_sender.cpp stage/index_writer.cpp stage/intake.cpp stage/listing.cpp stage/packer.cpp
  stage/pieces.cpp stage/sorter.cpp stage/sorting_window.cpp stage/tree.cpp stage/tree_checks.cpp
  stage/unpacker.cpp)

# The C interface. Of the static libraries it takes only what it uses, and it exports nothing else.
add_library(libstokefs SHARED api/stokefs.cpp)
target_link_libraries(libstokefs PRIVATE stokefs_fs)
target_link_options(libstokefs PRIVATE LINKER:--as-needed LINKER:-z,nodelete
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
target_compile_definitions(libstokefs PRIVATE STOKEFS_VERSION="${PROJECT_VERSION}")
target_include_directories(libstokefs INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/api>)
set_target_properties(libstokefs PROPERTIES
  OUTPUT_NAME stokefs EXPORT_NAME stokefs VERSION ${PROJECT_VERSION} SOVERSION 0
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
