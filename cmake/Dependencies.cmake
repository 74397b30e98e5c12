# Every library comes from the system; deploy/install-deps installs Debian's packages.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

pkg_check_modules(FUSE REQUIRED IMPORTED_TARGET fuse3>=3.14)
pkg_check_modules(URING REQUIRED IMPORTED_TARGET liburing>=2.3)
pkg_check_modules(RDMA REQUIRED IMPORTED_TARGET librdmacm libibverbs)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)

# These ship no package file, or one whose name or flags differ between distributions.
function(stokefs_find name header)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  add_library(${name} INTERFACE IMPORTED)
  target_include_directories(${name} INTERFACE ${${name}_INCLUDE_DIR})
  if(ARGN)
    find_library(${name}_LIBRARY ${ARGN} REQUIRED)
    target_link_libraries(${name} INTERFACE ${${name}_LIBRARY})
  endif()
endfunction()

stokefs_find(RocksDb rocksdb/db.h rocksdb)
stokefs_find(IsaL isa-l/crc.h isal)
stokefs_find(FlatBuffers flatbuffers/flatbuffers.h)
stokefs_find(Toml toml++/toml.h)
find_program(FLATC flatc REQUIRED)
