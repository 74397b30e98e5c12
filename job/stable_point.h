// Frameworks name their caches after the data's path. So the default mount point is the same for
// the same content, and never for other content. One run on a node has it at a time.
#pragma once

#include "core/program.h"
#include "job/job_generated.h"
#include "transport/cluster_file.h"

namespace stokefs::job {

constexpr std::string_view kStablePointPrefix = "data-";

// Each label is NAME@N.
Result<Path> stable_point_of(const ClusterFile& file, const Words& labels);

// Of a plan's point. All who have the plan's share on this node get the same answer.
// Keep it until NodeMounts has gone: closing a descriptor of their file drops a process's locks.
struct PointClaim {
  static Result<PointClaim> make(const MountPlanData& plan);

  Fd locks;
  bool is_granted = false;
};

}  // namespace stokefs::job
