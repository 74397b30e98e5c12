stokefs_library(store
  SOURCES access.cpp blob.cpp blob_directory.cpp blob_files.cpp blob_reader.cpp checker.cpp
          fair_queue.cpp gather.cpp identity.cpp inventory.cpp jobs.cpp lander.cpp membership.cpp
          repairer.cpp scrubber.cpp store_client.cpp store_link.cpp store_service.cpp
  SCHEMAS requests.fbs
  PUBLIC stokefs_meta)
