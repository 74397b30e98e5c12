// The jobs that have lately used a store, each with its share.
#pragma once

#include <map>

#include "store/server/fair_queue.h"
#include "transport/common/credential.h"

namespace stokefs {

namespace wire {
struct JobUseData;
}

// For repair, draining and checking, against a job's own weight.
constexpr double kBackgroundWeight = 1.0 / 16;

class Jobs {
 public:
  struct Job {
    FairQueue::SharedFlow reads = std::make_shared<FairQueue::Flow>();
    FairQueue::SharedFlow writes = std::make_shared<FairQueue::Flow>();
    Deadline heard;
  };

  // A grant's weight is split among its jobs, so that it gains nothing by claiming more of them.
  const Job& of(const Peer& peer, uint32_t weight);

  // Those of a grant; or with none, all.
  [[nodiscard]] std::vector<wire::JobUseData> list(const Id& grant) const;

  void forget_idle();

 private:
  using Name = std::tuple<Id, bool, std::string>;  // The grant, whether in the background, the job.

  std::map<Name, Job> jobs_;
};

}  // namespace stokefs
