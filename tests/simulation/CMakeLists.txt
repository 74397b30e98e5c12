add_executable(simulate $<TARGET_OBJECTS:libstokefs>)
stokefs_precompile(simulate)
target_compile_options(simulate PRIVATE -O1)  # Its time goes to the code under test.
stokefs_unit(simulate machine
  libc/files.cpp libc/memory.cpp libc/names.cpp libc/process.cpp libc/rocksdb_env.cpp
  libc/sockets.cpp libc/threads.cpp machine/disk.cpp machine/fiber.cpp machine/inode.cpp
  machine/network.cpp machine/random.cpp machine/scheduler.cpp machine/trace.cpp)
stokefs_unit(simulate cluster
  etcd.cpp faults.cpp main.cpp scenario.cpp servers.cpp swarm.cpp world.cpp)
stokefs_unit(simulate work
  dataset_mount.cpp dataset_work.cpp drain_work.cpp library_client.cpp model.cpp
  on_demand_work.cpp volume_client.cpp volume_work.cpp)
target_link_libraries(simulate PRIVATE
  stokefs_meta_failover stokefs_store_server stokefs_transfer RocksDb ${CMAKE_DL_LIBS})

# These are operator new, stokefs::log::write and rocksdb::NewCompositeEnv.
target_link_options(simulate PRIVATE
  LINKER:--wrap=_Znwm
  LINKER:--wrap=_ZN7stokefs3log5writeENS0_5LevelESt17basic_string_viewIcSt11char_traitsIcEE
  LINKER:--wrap=_ZN7rocksdb15NewCompositeEnvERKSt10shared_ptrINS_10FileSystemEE)
set_target_properties(simulate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

if(STOKEFS_SANITIZE)
  # They replace the same functions of the C library. The target stays for clang-tidy to see.
  set_target_properties(simulate PROPERTIES EXCLUDE_FROM_ALL ON)
else()
  add_test(NAME "one seed of the simulation gives one trace"
           COMMAND ${CMAKE_COMMAND} -DSIMULATE=$<TARGET_FILE:simulate>
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/replay_test.cmake)
  add_test(NAME "two hundred nodes load a file with few copies from any one place"
           COMMAND simulate --swarm 200)
  add_test(NAME "a simulation that is stopped leaves no folder"
           COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/stop_test.sh $<TARGET_FILE:simulate>)
endif()
