// A process's part in the mounts that a step's tasks share on one node. The first to join starts a
// keeper, which mounts, and unmounts once all have left or died.
#pragma once

#include "core/event_loop.h"
#include "core/file.h"
#include "job/job_generated.h"
#include "job/place.h"

namespace stokefs::job {

class NodeMounts {
 public:
  // Returns when they can be used. It forks, so other threads must be idle; and the process must
  // have a Relay.
  static Result<std::unique_ptr<NodeMounts>> join(const MountPlanData& plan,
                                                  const Place& place = {});

  NodeMounts(const NodeMounts&) = delete;
  NodeMounts& operator=(const NodeMounts&) = delete;

  // The keeper's drainer works until then.
  ~NodeMounts();

  // Says whether this was the last, and then returns once they are unmounted. Soon after joining,
  // it first waits for the node's tasks that have yet to come, unless it `is_in_a_hurry`.
  bool leave(const std::function<bool()>& is_in_a_hurry = [] { return true; });

  // Before leaving while the job may still run. Dying does the same.
  void abandon();

 private:
  class Locks;

  NodeMounts(std::unique_ptr<Locks> locks, std::vector<Path> marks);

  static Result<void> keep(const MountPlanData& plan, const Locks& locks,
                           const std::vector<Path>& marks, const std::function<void()>& ready);

  [[nodiscard]] bool is_anyone_awaited() const;

  std::unique_ptr<Locks> locks_;
  std::vector<Path> marks_;  // One for each task of the node, made when that joins.
  Deadline awaits_until_;
  std::optional<bool> was_last_;
};

}  // namespace stokefs::job
