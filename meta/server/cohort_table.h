// Which mounts are in the middle of a pass over which version, and which of those look like the
// nodes of one job. In memory only: mounts repeat their reports. docs/prefetching.md has the rules.
#pragma once

#include <map>

#include "meta/protocol/protocol.h"

namespace stokefs {

class CohortTable {
 public:
  // Counting stops here, so that a report costs the same in a job of any size.
  static constexpr uint32_t kLargestCount = 256;

  // Gives the size of the sender's cohort. `slurm_job` is as a Peer's.
  uint32_t hear(const wire::PassReportData& report, const std::string& slurm_job, Deadline now);

  void forget(const Id& client);
  void forget_silent(Deadline now);

 private:
  struct Pass {
    std::string slurm_job;
    Deadline began;
    Deadline heard;
    uint64_t misses = 0;

    [[nodiscard]] bool goes_with(const Pass& own) const;
  };

  std::map<Id, std::map<Id, Pass>> passes_;  // By version and client.
  size_t pass_count_ = 0;
};

}  // namespace stokefs
