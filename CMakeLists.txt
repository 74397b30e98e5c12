cmake_minimum_required(VERSION 3.25)
project(StokeFS VERSION 0.1.0 LANGUAGES C CXX)

option(STOKEFS_TESTS "Build the tests and the benchmark's reader" OFF)
option(STOKEFS_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
option(STOKEFS_WERROR "Treat compiler warnings as errors" OFF)
set(STOKEFS_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Library.cmake)
include(cmake/Unity.cmake)

add_subdirectory(core)
add_subdirectory(transport)
add_subdirectory(meta)
add_subdirectory(store)
add_subdirectory(fs)
add_subdirectory(cli)
include(cmake/Install.cmake)

if(STOKEFS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
