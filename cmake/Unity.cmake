# Most of a file's compile time goes to headers and templates that its neighbours need too, so files
# are compiled several at a time. Names in anonymous namespaces must therefore be unique in a target.
set(STOKEFS_UNITY units CACHE STRING
    "What is compiled as one: a target's listed units, whole targets, or nothing (off)")
set_property(CACHE STOKEFS_UNITY PROPERTY STRINGS units targets off)

# stokefs_unit(TARGET NAME SOURCE...)
#
# Adds sources to a target as one unit. A change to one of them compiles them all again, so split a
# unit that takes more than 20 s. The linker also takes a unit whole, with all that it calls.
function(stokefs_unit target name)
  target_sources(${target} PRIVATE ${ARGN})
  if(STOKEFS_UNITY STREQUAL "targets")
    set(name all)
  endif()
  if(STOKEFS_UNITY)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    set_source_files_properties(${ARGN} PROPERTIES UNITY_GROUP ${name})
  endif()
endfunction()

# Clang's precompiled headers name their checkout, so ccache could not share them with another.
if(STOKEFS_UNITY STREQUAL "units" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
  add_library(precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
  target_include_directories(precompiled PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(precompiled SYSTEM PRIVATE ${STOKEFS_GENERATED})
  target_link_libraries(precompiled PRIVATE fmt::fmt FlatBuffers Threads::Threads)
  target_precompile_headers(precompiled PRIVATE
    <algorithm> <array> <atomic> <chrono> <condition_variable> <deque> <filesystem> <functional>
    <list> <map> <memory> <mutex> <optional> <set> <span> <string> <thread>
    <unordered_map> <unordered_set> <vector> <fmt/format.h> <fmt/ranges.h>
    <meta/protocol/index_generated.h> <meta/protocol/protocol_generated.h>
    <meta/protocol/volume_protocol_generated.h> <store/protocol/requests_generated.h>)
  add_dependencies(precompiled schemas)
  if(CCACHE)
    # Otherwise ccache asks the preprocessor what the header is made of. That reads the previous
    # precompiled header in place of the sources, and so a change to them goes unnoticed.
    set_property(TARGET precompiled PROPERTY CXX_COMPILER_LAUNCHER
                 env CCACHE_DEPEND=1 ${CMAKE_CXX_COMPILER_LAUNCHER})
  endif()
endif()

# Has the target's files begin with the headers above, already parsed.
function(stokefs_precompile target)
  if(TARGET precompiled)
    target_precompile_headers(${target} REUSE_FROM precompiled)
  endif()
endfunction()
