# All that it takes to build StokeFS with no root. docs/deployment.md has the commands.
name: stokefs
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cli11
  - cmake >=3.25
  - cxx-compiler
  - flatbuffers
  - fmt
  - isa-l
  - libarchive
  - libcurl
  - libfuse3
  - libiconv
  - libmicrohttpd
  - libsodium
  - liburing
  - ninja
  - nlohmann_json
  - openssl >=3
  - pkg-config
  - prometheus-cpp
  - pugixml
  - rdma-core
  - rocksdb
  - spdlog >=1.15
  - tomlplusplus
  - xxhash
  - zlib
