#include "job/helper_step.h"

#include <unistd.h>

#include <algorithm>
#include <array>

namespace stokefs::job {
namespace {

// srun takes dozens of options from variables, and each release adds some. Those were set for the
// user's own steps, so ours keeps only what names the job and reaches the controller.
Words variables_of_user_s_steps() {
  constexpr std::array kKept{"SLURM_JOB",      "SLURM_CONF", "SLURM_CLUSTER_NAME",
                             "SLURM_WORKING_", "SLURM_HET_", "SLURM_ARRAY",
                             "SLURM_JWT",      "SLURM_SACK", "SLURM_NODE_ALIASES"};
  Words names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto begins = [text](std::string_view start) { return text.starts_with(start); };
    if ((begins("SLURM_") || begins("SRUN_")) && std::ranges::none_of(kKept, begins)) {
      names.emplace_back(text.substr(0, text.find('=')));
    }
  }
  return names;
}

}  // namespace

Launch helper_step(size_t nodes, const Words& words, const Relay& relay, int log) {
  const std::string count = std::to_string(nodes);
  Launch launch{
      .words = {"srun", "--job-name=stokefs", "--nodes=" + count, "--ntasks=" + count,
                "--ntasks-per-node=1", "--overlap", "--whole", "--cpu-bind=none", "--mpi=none",
                "--kill-on-bad-exit=0", "--wait=0", "--export=ALL", "--chdir=/", "--no-kill"},
      .unset_variables = variables_of_user_s_steps(),
      .mask = relay.first_mask(),
      .has_own_session = true,
      .output = log,
      .errors = log,
      .stop_signal = SIGKILL};
  launch.words.insert(launch.words.end(), words.begin(), words.end());
  return launch;
}

}  // namespace stokefs::job
