// Which job a process belongs to: its Slurm job; or else its session; or in a terminal, where one
// session runs command after command, its process group.
#pragma once

#include <sys/types.h>

#include <string>

#include "core/id.h"

namespace stokefs {

struct JobIdentity {
  // It can wait for a lock that the process holds while it waits for a mount.
  static JobIdentity of(pid_t pid);

  Id key;             // The same on all nodes of a Slurm job. Empty if the process is out of sight.
  std::string slurm;  // As slurm_job_name gives it, or empty.
  pid_t session = 0;
  pid_t group = 0;   // Only in a terminal.
  Duration began{};  // Since the machine's start.
};

// The same for the job's whole life, also when it is requeued.
std::string slurm_job_name(std::string_view cluster, std::string_view number, uid_t user);

Duration time_since_boot();

// Whether any process is left in the group, or if that is 0, in the session.
bool has_processes(pid_t session, pid_t group);

}  // namespace stokefs
