stokefs_library(fs
  SOURCES archive/archive_reader.cpp archive/decompress.cpp archive/library.cpp archive/stream.cpp
          archive/zip_directory.cpp
          bench/bench.cpp bench/epoch.cpp
          cache/cache_directory.cpp cache/cached_blob.cpp cache/local_cache.cpp
          client/cluster.cpp client/copy_out.cpp client/file_reader.cpp client/index.cpp
          client/prefetch.cpp client/retire.cpp client/tree_reader.cpp client/use_reporter.cpp
          client/verify.cpp
          fuse/adapter.cpp fuse/file_system.cpp fuse/journal.cpp fuse/mount.cpp
          fuse/mount_table.cpp fuse/session.cpp fuse/shared_state.cpp fuse/stats.cpp
          fuse/supervisor.cpp fuse/top_level.cpp fuse/worker.cpp
          host/doctor.cpp host/embedded.cpp host/memory.cpp host/process.cpp
          s3/bucket.cpp s3/connection.cpp s3/settings.cpp
          source/file_list.cpp source/glob.cpp source/local_source.cpp source/overrides.cpp
          source/path.cpp source/s3_source.cpp source/selection.cpp
          stage/bridge.cpp stage/file_sender.cpp stage/index_writer.cpp stage/intake.cpp
          stage/lease.cpp stage/ledger.cpp stage/listing.cpp stage/packer.cpp stage/sorter.cpp
          stage/sorting_window.cpp stage/stage.cpp stage/team.cpp stage/tree.cpp
          stage/tree_checks.cpp stage/unpacker.cpp stage/uploader.cpp
          warm/loader.cpp warm/warm.cpp
  PUBLIC stokefs_store
  PRIVATE PkgConfig::ARCHIVE PkgConfig::CURL PkgConfig::FUSE nlohmann_json::nlohmann_json
          pugixml::pugixml ZLIB::ZLIB)
target_compile_definitions(stokefs_fs PRIVATE FUSE_USE_VERSION=314)
