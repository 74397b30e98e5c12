// The metadata service and the stores, run as their commands run them.
#pragma once

#include "tests/simulation/world.h"

namespace stokefs::simulation {

struct PoolShape {
  size_t stores = 0;
  uint8_t replicas = 0;  // Of datasets.
  bool encrypts = false;
  size_t metadata_services = 1;
  std::optional<uint64_t> store_bytes_per_s;
  std::optional<uint64_t> store_capacity;
};

// Each gets a host and a disk, and settings that the seed picks. Returns once all stores are up.
void start_servers(World& world, const PoolShape& shape);

// Until the metadata service says that all are up.
void await_stores(const World& world);

// The files of all blobs on a store's disk, in order.
std::vector<Path> blob_files(const Node& store);

ClusterFile grant_reading(const World& world, const std::string& name);

}  // namespace stokefs::simulation
