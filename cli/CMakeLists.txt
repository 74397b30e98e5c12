add_executable(stokefs
  backup.cpp bench.cpp command.cpp doctor.cpp down.cpp drain.cpp get.cpp grant.cpp health.cpp ls.cpp
  main.cpp manual.cpp meta.cpp mount.cpp output.cpp part.cpp pin.cpp plan.cpp profile.cpp
  profile_page.cpp profile_report.cpp progress_meter.cpp retire.cpp revoke.cpp rm.cpp run.cpp
  scratch_create.cpp scratch_ls.cpp scratch_rm.cpp service_manager.cpp stage.cpp stats.cpp status.cpp
  store.cpp top.cpp umount.cpp up.cpp verify.cpp volume.cpp warm.cpp)
target_link_libraries(stokefs PRIVATE stokefs_fs CLI11::CLI11 nlohmann_json::nlohmann_json)
set_source_files_properties(main.cpp manual.cpp PROPERTIES
  COMPILE_DEFINITIONS STOKEFS_VERSION="${PROJECT_VERSION}")
set_target_properties(stokefs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

set(manual ${PROJECT_BINARY_DIR}/manual)
add_custom_command(TARGET stokefs POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${manual}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${manual}
  COMMAND stokefs write-manual ${manual})
