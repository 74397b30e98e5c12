find_package(Catch2 REQUIRED)
include(Catch)
stokefs_find(RapidCheck rapidcheck.h rapidcheck)

add_library(everything INTERFACE)
target_link_libraries(everything INTERFACE stokefs_job stokefs_tools)

# What every transport must do. Each program that has it links one transport for it to examine.
add_library(conformance OBJECT)
stokefs_unit(conformance conformance support/support.cpp transport/rpc_test.cpp)
target_link_libraries(conformance PUBLIC everything Catch2::Catch2WithMain)
target_compile_options(conformance PUBLIC -O0)  # Optimising tests takes longer than running them.

add_executable(unit_tests)
stokefs_unit(unit_tests lower
  core/backoff_test.cpp core/buffer_test.cpp core/child_process_test.cpp core/event_loop_test.cpp
  core/future_test.cpp core/histogram_test.cpp core/loop_thread_test.cpp core/memory_test.cpp
  core/process_test.cpp core/program_test.cpp core/task_group_test.cpp core/text_test.cpp
  transport/common/frame_test.cpp transport/common/tls_test.cpp transport/rdma/ring_test.cpp
  transport/settings_test.cpp transport/tcp/tcp_channel_test.cpp transport/tcp/tcp_subject.cpp
  core/byte_budget_test.cpp transport/rdma/devices_test.cpp transport/tenants_test.cpp)
stokefs_unit(unit_tests servers
  meta/protocol/segment_test.cpp meta/server/authorizer_test.cpp meta/server/cohort_table_test.cpp
  meta/server/meta_service_test.cpp meta/server/placement_test.cpp meta/volume/save_tracker_test.cpp
  meta/database/database_test.cpp meta/volume/directory_tree_test.cpp
  meta/database/replica_test.cpp meta/server/copy_keeper_test.cpp meta/server/owner_table_test.cpp
  meta/volume/session_table_test.cpp meta/volume/volume_table_test.cpp
  store/client/gather_test.cpp store/protocol/blob_test.cpp store/protocol/proof_test.cpp
  store/server/fair_queue_test.cpp store/server/store_service_test.cpp)
stokefs_unit(unit_tests clients
  client/api/pack_shuffle_test.cpp client/index_test.cpp
  client/intercept/mount_owner_test.cpp client/mount_table_test.cpp
  client/peer/peers_test.cpp client/peer/relay_cache_test.cpp client/peer/swarm_test.cpp
  client/read/bypass_policy_test.cpp client/read/prefetch_test.cpp client/read/read_cache_test.cpp
  client/volume/directory_lease_test.cpp client/volume/file_system_test.cpp
  client/blob_reservations_test.cpp client/volume/blob_builder_test.cpp
  client/volume/volume_link_test.cpp
  fs/dataset/read_plan_test.cpp transfer/archive/stream_test.cpp
  transfer/archive/zip_directory_test.cpp transfer/drain/record_test.cpp
  transfer/s3/instance_keys_test.cpp transfer/source/source_test.cpp transfer/stage/lease_test.cpp
  transfer/stage/stage_test.cpp)
target_link_libraries(unit_tests PRIVATE conformance PkgConfig::HTTPD RapidCheck)
catch_discover_tests(unit_tests)

add_executable(rdma_tests transport/rdma/rdma_test.cpp)  # Run in the guest, not by CTest.
target_link_libraries(rdma_tests PRIVATE conformance)

foreach(name crowd delay_line many_files reader stalls)
  add_executable(${name} bench/${name}.cpp)
  target_link_libraries(${name} PRIVATE everything)
  stokefs_precompile(${name})
endforeach()

# These know the C interface alone.
foreach(source bench/batches.cpp client/api/api_client.cpp)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE libstokefs Threads::Threads)
endforeach()

add_subdirectory(simulation)

# Under CTest each fuzzer makes a short, seeded run. For a long one, run the program with no limit.
if(STOKEFS_FUZZ)
  foreach(name archive blob frame handshake message segment text)
    add_executable(fuzz_${name} fuzz/${name}.cpp)
    target_link_libraries(fuzz_${name} PRIVATE everything)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    add_test(NAME fuzz_${name}
             COMMAND fuzz_${name} -seed=1 -runs=200000 -max_total_time=10 -len_control=0
                     -dict=${CMAKE_CURRENT_SOURCE_DIR}/fuzz/words.dict)
  endforeach()
endif()
