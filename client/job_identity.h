// Which job a process belongs to: its Slurm job; or else its session; or in a terminal, where one
// session runs command after command, its process group.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>

#include "core/event_loop.h"
#include "core/id.h"

namespace stokefs {

struct JobIdentity {
  // It can wait for a lock that the process holds while it waits for a mount.
  static JobIdentity of(pid_t pid);

  // The low half is the job's, and the same on all nodes of a Slurm job. The high half is what that
  // would be without Slurm, for those who may not see the process's variables. It is empty for an
  // interactive shell, which outlasts its jobs, and for a process that is out of sight.
  Id key;
  std::string slurm;        // Its name in the cluster's agreements on versions, or empty.
  int64_t ends_unix_s = 0;  // Of a Slurm job, at the latest.
  pid_t session = 0;
  pid_t group = 0;   // Only in a terminal.
  Duration began{};  // Since the machine's start.
};

// The same for the job's whole life, also when it is requeued.
std::string slurm_job_name(std::string_view cluster, std::string_view number, uid_t user);

Duration time_since_boot();

// Tells which jobs still run. It lists the machine's processes once at most.
class RunningJobs {
 public:
  // Whether any process is left in the group, or if that is 0, in the session.
  bool has(pid_t session, pid_t group);

 private:
  std::optional<std::set<pid_t>> sessions_;
};

}  // namespace stokefs
