// The directory beneath a volume's mount. A mount that goes while its job may still run leaves it
// read-only, so that a checkpoint fails, and is not written to where nobody will look.
#pragma once

#include "core/file.h"
#include "job/job_generated.h"

namespace stokefs::job {

// Each run gives its command another value.
constexpr const char* kRunVariable = "STOKEFS_RUN";

class BarePoint {
 public:
  // For `kRunVariable`. It ends with where the point really is.
  static std::string new_run_value(const MountPlanData& plan);

  // Those by which a process is known to have been told to save at the point, as NAME=VALUE.
  static std::vector<std::string> saver_variables(const MountPlanData& plan,
                                                  const std::string& run);

  // For a process that saves nothing and outlives its run, so that nobody waits for it.
  static void blank_own_variables();

  // Before anything else. It waits a while for the processes that an earlier run has told to save
  // at the point, since they would save into this run's volume, and fails if one is left.
  static Result<void> check_vacated(const MountPlanData& plan);
  // Before the mount is made. It makes the directory, or undoes an earlier seal().
  explicit BarePoint(const MountPlanData& plan);

  // After the command has ended: whether a process that was told to save there goes on running.
  [[nodiscard]] bool has_stragglers() const;

  // While it is still mounted.
  void seal() const;

  // A mode does not bind root. So for root, while the job's processes run, this stops the mount and
  // leaves it in place. Gives whether it has; else the mount is as before.
  bool stop_in_place();

  // After that. It waits until those processes have ended, or another run has taken the point.
  void await_and_detach() const;

  // Removes a run's own directory, if that has been left only for its seal, and its job has ended.
  static void clear_away(const Path& own_directory);

 private:
  Path point_;
  Fd directory_;
  pid_t stopped_ = 0;  // The mount's daemon.
  Path mark_;          // Empty if the user has named the point.
};

}  // namespace stokefs::job
