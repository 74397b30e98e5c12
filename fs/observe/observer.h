// In a mount's worker: times its requests, and tells watchers and monitoring systems.
// Belongs to the cluster's loop.
#pragma once

#include <unordered_map>

#include "client/cluster.h"
#include "core/metrics.h"
#include "fs/observe/counters.h"
#include "fs/observe/sample.h"

namespace stokefs::observe {

class Observer {
 public:
  using PathOf = std::function<void(uint64_t inode, Callback<std::string>)>;

  Observer(Cluster& cluster, MountCounters& counters, bool is_volume, PathOf path_of)
      : cluster_(cluster),
        counters_(counters),
        is_volume_(is_volume),
        path_of_(std::move(path_of)),
        meter_(counters.requests) {}

  std::optional<Meter::Request> begin(Bytes message) { return meter_.begin(message); }
  void end(const Meter::Request& request);
  void on_terminal_check() { ++counters_.terminal_checks; }

  // Only root is told of files that other users have read.
  void answer(const SamplePage& asked, uint32_t uid, const Callback<SamplePage>& done);

  Metrics metrics();

 private:
  struct Watch {
    uint32_t uid = 0;
    Deadline heard;
    bool notes_files = false;
    std::unordered_map<uint64_t, FileCountsData> files;
    std::string sample;
  };
  using SharedWatch = std::shared_ptr<Watch>;

  SampleData sample();
  void name_files(const SharedWatch& watch, const Action& done);

  Cluster& cluster_;
  MountCounters& counters_;
  bool is_volume_;
  PathOf path_of_;
  Meter meter_;
  std::map<std::pair<uint32_t, Id>, SharedWatch> watches_;
};

}  // namespace stokefs::observe
