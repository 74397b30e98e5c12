# stokefs_library(NAME [SCHEMAS ...] [PUBLIC ...] [PRIVATE ...])
#
# Makes the static library stokefs_NAME, to which stokefs_unit adds sources.
# The schema FOLDER/x.fbs becomes the header "FOLDER/x_generated.h".
set(STOKEFS_GENERATED ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${STOKEFS_GENERATED})
add_custom_target(schemas)  # Just the generated headers, for linters and editors.

function(stokefs_library name)
  cmake_parse_arguments(ARG "" "" "SCHEMAS;PUBLIC;PRIVATE" ${ARGN})
  set(headers)
  foreach(schema ${ARG_SCHEMAS})
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${schema})
    cmake_path(GET path PARENT_PATH folder)
    cmake_path(GET path STEM stem)
    set(header ${STOKEFS_GENERATED}/${folder}/${stem}_generated.h)
    add_custom_command(
      OUTPUT ${header}
      COMMAND ${FLATC} --cpp --cpp-std c++17 --gen-object-api --object-suffix Data --scoped-enums
              --keep-prefix -I ${PROJECT_SOURCE_DIR} -o ${STOKEFS_GENERATED}/${folder} ${path}
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
      DEPENDS ${schema} ${PROJECT_SOURCE_DIR}/transport/common/common.fbs  # Which others include.
              ${PROJECT_SOURCE_DIR}/meta/protocol/volume_protocol.fbs)
    list(APPEND headers ${header})
  endforeach()

  add_custom_target(${name}_schemas DEPENDS ${headers})
  add_dependencies(schemas ${name}_schemas)

  add_library(stokefs_${name} STATIC)
  add_dependencies(stokefs_${name} ${name}_schemas)
  target_include_directories(stokefs_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_include_directories(stokefs_${name} SYSTEM PUBLIC ${STOKEFS_GENERATED})
  target_link_libraries(stokefs_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()
