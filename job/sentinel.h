// Hears of a pre-emption that Slurm would not tell this process of. With proctrack/cgroup, Slurm
// signals only the processes that it has started itself; and as a grace time begins, only steps. So
// this starts an idle step, and watches for SIGTERM to end it.
#pragma once

#include "job/place.h"
#include "job/relay.h"

namespace stokefs::job {

class Sentinel {
 public:
  // It does nothing where it is not needed, or where no step can be started. A node's tasks share
  // the first one's, through a file in their own directory.
  Sentinel(const Place& place, const Path& own_directory, const Relay& relay);

  Sentinel(const Sentinel&) = delete;
  Sentinel& operator=(const Sentinel&) = delete;
  ~Sentinel();

  bool has_heard();

  static Path notice_in(const Path& own_directory) { return own_directory / "pre-empted"; }

 private:
  Path notice_;  // Empty if no sentinel is needed.
  Fd lifeline_;  // The step ends when this is closed.
  std::optional<ChildProcess> srun_;
};

}  // namespace stokefs::job
