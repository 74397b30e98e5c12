// Where in a Slurm job this process is, going by its environment.
#pragma once

#include <string>
#include <vector>

#include "core/file.h"

namespace stokefs::job {

struct Place {
  static Place here();

  std::string number;  // Empty outside a job.
  std::string name;    // For Slurm's commands, to which a number may mean a whole array.
  std::string job;     // The same for the job's whole life, also when it is requeued.
  std::string step;    // Empty in a batch script.
  std::string node;
  bool is_on_its_node = false;  // Unlike salloc's shell.
  size_t tasks = 1;             // Of the step.
  size_t nodes = 1;             // Of the job.

  // The nodes of each component of a heterogeneous job, which may have some in common. Else empty.
  std::vector<size_t> components;

  // The process that Slurm has started and signals: the batch shell, or the task. 0 if unknown.
  pid_t leader = 0;

  // Within the step. Both are empty where Slurm does not say.
  std::string rank;
  std::vector<std::string> ranks_on_node;
};

// For mount points, locks and temporary clusters. It is made if need be.
Result<Path> runs_directory();

// Only processes that give the same can see each other's mounts.
std::string mount_table_name();

}  // namespace stokefs::job
