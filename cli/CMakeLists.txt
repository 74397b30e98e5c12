add_executable(stokefs
  backup.cpp bench.cpp command.cpp doctor.cpp down.cpp drain.cpp get.cpp health.cpp ls.cpp main.cpp
  meta.cpp mount.cpp output.cpp part.cpp pin.cpp plan.cpp progress_meter.cpp retire.cpp rm.cpp
  scratch_create.cpp scratch_ls.cpp scratch_rm.cpp stage.cpp stats.cpp status.cpp store.cpp
  umount.cpp up.cpp verify.cpp volume.cpp warm.cpp)
target_link_libraries(stokefs PRIVATE stokefs_fs CLI11::CLI11 nlohmann_json::nlohmann_json)
set_source_files_properties(main.cpp PROPERTIES
  COMPILE_DEFINITIONS STOKEFS_VERSION="${PROJECT_VERSION}")
set_target_properties(stokefs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
