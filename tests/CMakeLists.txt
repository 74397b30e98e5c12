find_package(Catch2 REQUIRED)
include(Catch)
stokefs_find(RapidCheck rapidcheck.h rapidcheck)

# What every transport must do. Each program that has it links one transport for it to examine.
add_library(conformance OBJECT)
stokefs_unit(conformance conformance support/support.cpp transport/rpc_test.cpp)
target_link_libraries(conformance PUBLIC stokefs_fs Catch2::Catch2WithMain)
target_compile_options(conformance PUBLIC -O0)  # Optimising tests takes longer than running them.

add_executable(unit_tests)
stokefs_unit(unit_tests lower
  core/buffer_test.cpp core/event_loop_test.cpp core/histogram_test.cpp core/text_test.cpp
  transport/frame_test.cpp transport/ring_test.cpp transport/settings_test.cpp
  transport/tcp_subject.cpp transport/tls_test.cpp)
stokefs_unit(unit_tests servers
  meta/cohort_table_test.cpp meta/gate_test.cpp meta/meta_service_test.cpp meta/placement_test.cpp
  meta/save_tracker_test.cpp meta/segment_test.cpp store/blob_test.cpp store/fair_queue_test.cpp
  store/gather_test.cpp store/store_service_test.cpp)
stokefs_unit(unit_tests fs
  fs/directory_lease_test.cpp fs/host_test.cpp fs/index_test.cpp fs/instance_keys_test.cpp
  fs/pack_shuffle_test.cpp fs/plan_test.cpp fs/prefetch_test.cpp fs/record_test.cpp
  fs/source_test.cpp fs/stage_test.cpp)
target_link_libraries(unit_tests PRIVATE conformance PkgConfig::HTTPD RapidCheck)
catch_discover_tests(unit_tests)

add_executable(rdma_tests rdma/rdma_test.cpp)  # Run in the guest, not by CTest.
target_link_libraries(rdma_tests PRIVATE conformance)

foreach(name crowd delay_line reader stalls)
  add_executable(${name} bench/${name}.cpp)
  target_link_libraries(${name} PRIVATE stokefs_fs)
  stokefs_precompile(${name})
endforeach()

# These know the C interface alone.
foreach(source bench/batches.cpp fs/api_client.cpp)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE libstokefs Threads::Threads)
endforeach()

# Under CTest each fuzzer makes a short, seeded run. For a long one, run the program with no limit.
if(STOKEFS_FUZZ)
  foreach(name archive blob frame handshake message segment text)
    add_executable(fuzz_${name} fuzz/${name}.cpp)
    target_link_libraries(fuzz_${name} PRIVATE stokefs_fs)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    add_test(NAME fuzz_${name}
             COMMAND fuzz_${name} -seed=1 -runs=200000 -max_total_time=10 -len_control=0
                     -dict=${CMAKE_CURRENT_SOURCE_DIR}/fuzz/words.dict)
  endforeach()
endif()
