// Makes a version of a dataset from folders, files, archives and S3, sending only what the stores
// lack. docs/staging.md has the rules.
#pragma once

#include "client/progress.h"
#include "transfer/source/overrides.h"
#include "transport/cluster_file.h"
#include "transport/transports.h"

namespace stokefs {

struct StageOptions {
  std::vector<std::string> sources;
  std::string name;
  bool replace = false;
  bool follow_links = false;
  Duration timeout = 60s;  // For each request to a server, and for a part that is missing.
  uint8_t replicas = 0;    // 0 for the cluster's default.
  TransportChoice transport = TransportChoice::automatic;

  bool unpack = false;
  bool unpack_nested = false;                  // Only with `unpack`.
  std::optional<uint64_t> max_unpacked_bytes;  // For each archive.
  std::string endpoint;
  size_t jobs = 32;

  std::vector<Glob> includes;
  std::vector<Glob> excludes;
  std::string files_from;
  bool is_nul_separated = false;
  Overrides overrides;

  bool on_demand = false;
  bool checksum = false;
  bool repack = false;
  bool dry_run = false;
  bool may_resume = true;  // Whether its blobs stay if it is interrupted.
  uint32_t part = 0;
  uint32_t parts = 1;
  bool evict = false;
  uint32_t ttl_s = 0;
};

struct Staged {
  uint64_t version = 0;  // 0 after a dry run that would make one.
  uint64_t files = 0;
  uint64_t bytes = 0;
  uint64_t bytes_sent = 0;  // For one copy; or that would be.
  uint8_t replicas = 0;
  std::string transport;
  Id digest;
  bool is_unchanged = false;
  bool is_on_demand = false;         // Some of its data is not in the pool.
  std::vector<std::string> evicted;  // Or that would be.
  std::string obstacle;              // After a dry run: why it would not fit.
};

// The version is durable and visible when this succeeds. Blocks the stop signals for good, and
// fails cleanly on one.
Result<Staged> stage(const ClusterFile& cluster_file, const StageOptions& options,
                     Progress& progress);

}  // namespace stokefs
