stokefs_library(transport
  SOURCES address.cpp cluster_file.cpp codec.cpp credential.cpp frame.cpp handshake.cpp key.cpp
          resolver.cpp rpc_client.cpp rpc_server.cpp
          rdma/fabric.cpp rdma/queue_pair.cpp rdma/rdma_channel.cpp rdma/rdma_transport.cpp
          tcp/tcp_channel.cpp tcp/tcp_transport.cpp tcp/tls.cpp
  SCHEMAS common.fbs
  PUBLIC stokefs_core FlatBuffers
  PRIVATE OpenSSL::SSL PkgConfig::RDMA PkgConfig::SODIUM Toml)
