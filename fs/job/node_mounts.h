// A process's part in the mounts that a step's tasks share on one node. The first to join starts a
// keeper, which mounts, and unmounts once all have left or died.
#pragma once

#include "core/file.h"
#include "fs/job_generated.h"

namespace stokefs::job {

class NodeMounts {
 public:
  // Returns when they can be used. It forks, so other threads must be idle; and the process must
  // have a Relay.
  static Result<std::unique_ptr<NodeMounts>> join(const MountPlanData& plan);

  NodeMounts(const NodeMounts&) = delete;
  NodeMounts& operator=(const NodeMounts&) = delete;

  // The keeper's drainer works until then.
  ~NodeMounts();

  // Says whether this was the last, and then returns once they are unmounted.
  bool leave();

 private:
  class Locks;

  explicit NodeMounts(std::unique_ptr<Locks> locks);

  static Result<void> keep(const MountPlanData& plan, const Locks& locks,
                           const std::function<void()>& ready);

  std::unique_ptr<Locks> locks_;
  std::optional<bool> was_last_;
};

}  // namespace stokefs::job
