stokefs_library(store
  SOURCES blob.cpp blob_directory.cpp blob_files.cpp identity.cpp store_client.cpp store_service.cpp
  SCHEMAS requests.fbs
  PUBLIC stokefs_meta)
