stokefs_library(transfer
  SCHEMAS drain/record.fbs
  PUBLIC stokefs_client stokefs_http_client
  PRIVATE PkgConfig::ARCHIVE PkgConfig::CURL OpenSSL::Crypto nlohmann_json::nlohmann_json
          pugixml::pugixml ZLIB::ZLIB Iconv::Iconv)
target_compile_definitions(stokefs_transfer PRIVATE ZLIB_CONST)
stokefs_precompile(stokefs_transfer)
stokefs_unit(stokefs_transfer drain
  drain/audit.cpp drain/drain.cpp drain/mirrors.cpp drain/piece_reader.cpp drain/review.cpp
  drain/round.cpp drain/round_plan.cpp)
stokefs_unit(stokefs_transfer restore
  drain/create.cpp drain/reconcile.cpp drain/remove.cpp drain/restore.cpp drain/restored_tree.cpp
  drain/target_files.cpp get/copy_out.cpp)
stokefs_unit(stokefs_transfer targets
  drain/directory_finishing.cpp drain/directory_staging.cpp drain/directory_target.cpp
  drain/entry.cpp drain/folders.cpp drain/record.cpp drain/record_log.cpp drain/target.cpp)
stokefs_unit(stokefs_transfer s3
  drain/s3_finishing.cpp drain/s3_staging.cpp drain/s3_target.cpp s3/bucket.cpp s3/connection.cpp)
stokefs_unit(stokefs_transfer aws
  s3/key_cache.cpp s3/key_sources.cpp s3/settings.cpp s3/signature.cpp)
stokefs_unit(stokefs_transfer source
  archive/archive_reader.cpp archive/decompress.cpp archive/deflate64.cpp archive/library.cpp
  archive/member_xattrs.cpp archive/stream.cpp archive/zip_directory.cpp source/file_list.cpp
  source/file_xattrs.cpp source/glob.cpp source/holes.cpp source/link_rights.cpp
  source/list_reader.cpp source/local_source.cpp source/overrides.cpp source/path.cpp
  source/s3_source.cpp source/scratch_source.cpp source/selection.cpp)
stokefs_unit(stokefs_transfer stage
  stage/lease.cpp stage/ledger.cpp stage/overflow.cpp stage/rendezvous.cpp stage/stage.cpp
  stage/stager.cpp stage/uploader.cpp)
stokefs_unit(stokefs_transfer load
  load/fetcher.cpp load/load.cpp load/read_server.cpp load/source_set.cpp stage/blob_planner.cpp)
stokefs_unit(stokefs_transfer index
  stage/index_migration.cpp stage/index_sender.cpp stage/note_index.cpp stage/paged_arena.cpp)
stokefs_unit(stokefs_transfer packing
  stage/file_sender.cpp stage/index_writer.cpp stage/intake.cpp stage/listing.cpp stage/packer.cpp
  stage/pieces.cpp stage/sorter.cpp stage/sorting_window.cpp stage/streamed_members.cpp
  stage/tree.cpp stage/tree_checks.cpp stage/unpacker.cpp)
