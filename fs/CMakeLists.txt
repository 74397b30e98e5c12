stokefs_library(fs
  SOURCES bench/bench.cpp bench/epoch.cpp
          cache/cache_directory.cpp cache/cached_blob.cpp cache/local_cache.cpp
          client/cluster.cpp client/copy_out.cpp client/file_reader.cpp client/index.cpp
          client/prefetch.cpp client/retire.cpp client/tree_reader.cpp client/use_reporter.cpp
          client/verify.cpp
          fuse/adapter.cpp fuse/file_system.cpp fuse/journal.cpp fuse/mount.cpp
          fuse/mount_table.cpp fuse/session.cpp fuse/shared_state.cpp fuse/stats.cpp
          fuse/supervisor.cpp fuse/top_level.cpp fuse/worker.cpp
          host/doctor.cpp host/embedded.cpp host/memory.cpp host/process.cpp
          stage/blob_plan.cpp stage/listing.cpp stage/packer.cpp stage/scanner.cpp stage/stage.cpp
          stage/uploader.cpp
          warm/loader.cpp warm/warm.cpp
  PUBLIC stokefs_store
  PRIVATE PkgConfig::FUSE nlohmann_json::nlohmann_json)
target_compile_definitions(stokefs_fs PRIVATE FUSE_USE_VERSION=314)
