stokefs_library(transport
  SOURCES address.cpp cluster_file.cpp codec.cpp frame.cpp handshake.cpp key.cpp rpc_client.cpp
          rpc_server.cpp tcp/tcp_channel.cpp tcp/tcp_transport.cpp
  SCHEMAS common.fbs
  PUBLIC stokefs_core FlatBuffers
  PRIVATE PkgConfig::SODIUM Toml)
