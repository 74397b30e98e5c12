# The work of those commands that no lower layer has a use for.
stokefs_library(tools
  PUBLIC stokefs_fs
  PRIVATE nlohmann_json::nlohmann_json)
stokefs_precompile(stokefs_tools)
stokefs_unit(stokefs_tools tools
  bench/bench.cpp bench/epoch.cpp doctor/doctor.cpp doctor/rdma.cpp profile/recording.cpp
  profile/verdict.cpp warm/loader.cpp warm/warm.cpp)

add_executable(stokefs main.cpp)  # Alone, since only it needs the parser.
target_link_libraries(stokefs PRIVATE stokefs_job stokefs_tools CLI11::CLI11
                                      nlohmann_json::nlohmann_json)
target_compile_definitions(stokefs PRIVATE STOKEFS_VERSION="${PROJECT_VERSION}")
set_target_properties(stokefs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(stokefs stokefs-intercept)
stokefs_precompile(stokefs)
stokefs_unit(stokefs plain
  load.cpp load_state.cpp
  backup.cpp command.cpp down.cpp get.cpp manual.cpp meta.cpp mount.cpp part.cpp plan.cpp
  profile.cpp progress_meter.cpp retire.cpp rm.cpp run.cpp scratch_rm.cpp service_manager.cpp
  store.cpp umount.cpp warm.cpp)
stokefs_unit(stokefs reports
  bench.cpp doctor.cpp output.cpp profile_page.cpp profile_report.cpp stats.cpp top.cpp)
stokefs_unit(stokefs catalog
  drain.cpp du.cpp grant.cpp health.cpp ls.cpp named_grant.cpp pin.cpp retention.cpp revoke.cpp
  scratch_create.cpp scratch_ls.cpp stage.cpp status.cpp up.cpp verify.cpp volume.cpp)

set(manual ${PROJECT_BINARY_DIR}/manual)
add_custom_command(TARGET stokefs POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${manual}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${manual}
  COMMAND stokefs write-manual ${manual})
