stokefs_library(fs
  SCHEMAS observe/sample.fbs
  PUBLIC stokefs_http stokefs_transfer
  PRIVATE PkgConfig::FUSE nlohmann_json::nlohmann_json)
target_compile_definitions(stokefs_fs PRIVATE FUSE_USE_VERSION=314)
stokefs_precompile(stokefs_fs)
stokefs_unit(stokefs_fs dataset
  dataset/adapter.cpp dataset/bypass_handler.cpp dataset/dataset_tree.cpp dataset/file_system.cpp
  dataset/open_versions.cpp
  dataset/plan_admission.cpp dataset/plan_handler.cpp dataset/plan_submit.cpp dataset/plan_table.cpp
  dataset/planner.cpp dataset/read_handler.cpp dataset/read_plan.cpp dataset/top_level.cpp
  dataset/version_keeper.cpp dataset/xattr_handler.cpp)
stokefs_unit(stokefs_fs mount
  fuse/journal.cpp fuse/responder.cpp fuse/session.cpp fuse/shared_state.cpp mount/mount.cpp
  mount/overlay_worker.cpp mount/supervisor.cpp mount/volume_worker.cpp mount/worker.cpp
  mount/worker_stats.cpp
  observe/meter.cpp observe/observer.cpp observe/sample.cpp observe/stats.cpp)
stokefs_unit(stokefs_fs volume
  volume/adapter.cpp volume/adapter_names.cpp volume/listings.cpp)
stokefs_unit(stokefs_fs overlay
  overlay/adapter.cpp overlay/adapter_handles.cpp overlay/copier.cpp overlay/invalidator.cpp
  overlay/lmdb_guard.cpp overlay/locks.cpp overlay/mappings.cpp overlay/marks.cpp
  overlay/merged_listings.cpp overlay/merged_tree.cpp overlay/push_filter.cpp overlay/upper_files.cpp)
