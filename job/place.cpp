#include "job/place.h"

#include <unistd.h>

#include <cstdlib>
#include <numeric>

#include "client/defaults.h"
#include "client/job_identity.h"
#include "core/text.h"
#include "transport/common/address.h"

namespace stokefs::job {
namespace {

// The first that is set.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') {
      return value;
    }
  }
  return "";
}

size_t count_in(std::initializer_list<const char*> names) {
  return std::max<size_t>(1, parse_number<size_t>(variable(names)).value_or(1));
}

}  // namespace

Place Place::here() {
  Place place{.number = variable({"SLURM_JOB_ID", "SLURM_JOBID"}),
              .node = variable({"SLURMD_NODENAME"})};
  place.is_on_its_node = !place.node.empty();
  place.node = place.node.empty() ? host_name() : place.node;
  if (place.number.empty()) {
    return place;
  }
  const std::string array = variable({"SLURM_ARRAY_JOB_ID"});
  const std::string element = variable({"SLURM_ARRAY_TASK_ID"});
  place.name = array == place.number && !element.empty() ? array + "_" + element : place.number;
  place.job = slurm_job_name(variable({"SLURM_CLUSTER_NAME"}), place.number, geteuid());
  place.nodes = count_in({"SLURM_JOB_NUM_NODES", "SLURM_NNODES"});
  for (size_t i = 0, count = count_in({"SLURM_HET_SIZE"}); count > 1 && i < count; ++i) {
    const std::string name = fmt::format("SLURM_JOB_NUM_NODES_HET_GROUP_{}", i);
    place.components.push_back(count_in({name.c_str()}));
    place.nodes = std::reduce(place.components.begin(), place.components.end());
  }
  place.leader = parse_number<pid_t>(variable({"SLURM_TASK_PID"})).value_or(0);

  // A batch script is told of all the job's tasks, but is only one. So is salloc's shell, whose
  // step has one of the highest numbers.
  const auto step = parse_number<int32_t>(variable({"SLURM_STEP_ID", "SLURM_STEPID"}));
  const bool is_task = step ? *step >= 0
                            : variable({"SLURM_STEP_ID", "SLURM_STEPID"}).empty() &&
                                  variable({"ENVIRONMENT"}) != "BATCH" &&
                                  !variable({"SLURM_PROCID"}).empty();
  // One that was submitted from a step has inherited that step's variables.
  const auto groups = read_small_file("/proc/self/cgroup");
  if (is_task && !(groups && groups->find("/step_batch") != std::string::npos)) {
    place.step = fmt::format("{} {}", variable({"SLURM_RESTART_COUNT"}), step.value_or(0));
    place.tasks = count_in({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"});
    place.rank = variable({"SLURM_PROCID"});
    const std::string listed = variable({"SLURM_GTIDS"});
    const auto ranks = split(listed, ',');
    place.ranks_on_node.assign(ranks.begin(), ranks.end());
  }
  return place;
}

Result<Path> runs_directory() {
  const Path own = TRY(default_embedded_directory());
  TRY(make_private_directory(own));
  TRY(make_private_directory(own / "runs"));
  return own / "runs";
}

std::string mount_table_name() {
  std::error_code unknown;
  const auto boot = read_small_file("/proc/sys/kernel/random/boot_id");
  return (boot ? *boot : "") + std::filesystem::read_symlink("/proc/self/ns/mnt", unknown).native();
}

}  // namespace stokefs::job
