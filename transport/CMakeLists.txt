stokefs_library(transport
  SCHEMAS common.fbs
  PUBLIC stokefs_core FlatBuffers
  PRIVATE OpenSSL::SSL PkgConfig::RDMA PkgConfig::SODIUM Toml)
stokefs_unit(stokefs_transport calls
  address.cpp codec.cpp credential.cpp frame.cpp handshake.cpp key.cpp resolver.cpp rpc_client.cpp
  rpc_server.cpp)
stokefs_unit(stokefs_transport channels
  rdma/fabric.cpp rdma/queue_pair.cpp rdma/rdma_channel.cpp rdma/rdma_transport.cpp
  tcp/tcp_channel.cpp tcp/tcp_transport.cpp tls.cpp)
target_sources(stokefs_transport PRIVATE cluster_file.cpp)  # Alone, since it undefines NDEBUG.
