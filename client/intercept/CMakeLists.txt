# The two libraries of `stokefs run --intercept`. They enter programs that have their own libstdc++
# and OpenSSL, or will load them later, so they bring in no shared copy of either. Those programs
# have no sanitizer's runtime.
add_library(stokefs-intercept MODULE preload.cpp)
target_compile_definitions(stokefs-intercept PRIVATE
  STOKEFS_ENGINE="$<TARGET_FILE_NAME:stokefs-intercept-engine>")
target_compile_options(stokefs-intercept PRIVATE -fno-exceptions)
target_link_libraries(stokefs-intercept PRIVATE ${CMAKE_DL_LIBS})

# The sources that it shares are compiled again, since there is no static fmt to link them with.
set(shared
  core/buffer.cpp core/checksum.cpp core/file.cpp core/id.cpp core/result.cpp core/text.cpp
  transport/common/address.cpp transport/common/codec.cpp transport/common/credential.cpp
  transport/common/frame.cpp transport/common/handshake.cpp transport/common/key.cpp
  transport/common/tls.cpp)
list(TRANSFORM shared PREPEND ${PROJECT_SOURCE_DIR}/)
add_library(stokefs-intercept-engine MODULE ${PROJECT_SOURCE_DIR}/transport/cluster_file.cpp)
stokefs_unit(stokefs-intercept-engine shared ${shared})
stokefs_unit(stokefs-intercept-engine engine engine.cpp socket_pool.cpp store_socket.cpp)
add_dependencies(stokefs-intercept-engine schemas)
add_dependencies(stokefs-intercept stokefs-intercept-engine)
target_include_directories(stokefs-intercept-engine SYSTEM PRIVATE ${STOKEFS_GENERATED}
                           ${OPENSSL_INCLUDE_DIR} ${SODIUM_INCLUDE_DIRS})

# Static where the system has them so. conda-forge has not, but its programs share its own.
foreach(name ssl crypto sodium)
  if(name STREQUAL sodium)
    list(GET SODIUM_LINK_LIBRARIES 0 usual)
  else()
    string(TOUPPER ${name} upper)
    set(usual ${OPENSSL_${upper}_LIBRARY})
  endif()
  cmake_path(REPLACE_EXTENSION usual .a OUTPUT_VARIABLE static)
  if(EXISTS ${static})
    set(usual ${static})
  endif()
  target_link_libraries(stokefs-intercept-engine PRIVATE ${usual})
endforeach()
target_link_libraries(stokefs-intercept-engine PRIVATE
  fmt::fmt-header-only FlatBuffers IsaL Toml Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(stokefs-intercept-engine PRIVATE LINKER:-z,nodelete LINKER:--gc-sections
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

foreach(target stokefs-intercept stokefs-intercept-engine)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
  target_link_options(${target} PRIVATE -fno-sanitize=all -static-libstdc++ -static-libgcc
                      LINKER:--as-needed LINKER:--no-undefined)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
