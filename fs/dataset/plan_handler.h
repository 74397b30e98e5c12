// Turns the paths of a plan into a mount's files, for its planner. Belongs to the cluster's loop.
#pragma once

#include "fs/dataset/dataset_tree.h"
#include "fs/dataset/plan_admission.h"
#include "fs/dataset/plan_protocol.h"
#include "fs/dataset/planner.h"

namespace stokefs {

class PlanHandler {
 public:
  PlanHandler(EventLoop& loop, OpenVersions& versions, DatasetTree& tree, Planner& planner,
              bool prefetches)
      : loop_(loop), versions_(versions), tree_(tree), planner_(planner), prefetches_(prefetches) {}

  void plan(uint64_t directory, const PlanRequest& request, Caller caller,
            Callback<PlanReply> done);

 private:
  void find_planned(uint64_t directory, std::string_view path, const Caller& caller,
                    const Callback<std::optional<ReadPlan::File>>& done);

  EventLoop& loop_;
  OpenVersions& versions_;
  DatasetTree& tree_;
  Planner& planner_;
  bool prefetches_;
};

}  // namespace stokefs
