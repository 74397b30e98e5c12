// Copies local folders and files into a new version of a dataset.
#pragma once

#include "core/event_loop.h"
#include "fs/client/progress.h"
#include "transport/cluster_file.h"
#include "transport/transports.h"

namespace stokefs {

struct StageOptions {
  std::vector<Path> sources;
  std::string name;
  bool replace = false;
  bool follow_links = false;
  Duration timeout = 60s;  // For each request to a server.
  uint8_t replicas = 0;    // 0 for the cluster's default.
  TransportChoice transport = TransportChoice::automatic;
};

struct Staged {
  uint64_t version = 0;
  uint64_t files = 0;
  uint64_t bytes = 0;
  uint64_t bytes_sent = 0;  // For one copy.
  uint8_t replicas = 0;
  std::string transport;
};

// The version is durable and visible when this succeeds. Blocks the stop signals for good, and
// fails cleanly on one.
Result<Staged> stage(const ClusterFile& cluster_file, const StageOptions& options,
                     Progress& progress);

}  // namespace stokefs
