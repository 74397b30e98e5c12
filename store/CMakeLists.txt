stokefs_library(store
  SCHEMAS requests.fbs
  PUBLIC stokefs_meta)
stokefs_precompile(stokefs_store)
stokefs_unit(stokefs_store client
  blob.cpp blob_reader.cpp gather.cpp lander.cpp store_client.cpp store_link.cpp)
stokefs_unit(stokefs_store server
  access.cpp blob_directory.cpp blob_files.cpp checker.cpp fair_queue.cpp identity.cpp inventory.cpp
  jobs.cpp membership.cpp repairer.cpp scrubber.cpp store_service.cpp)
