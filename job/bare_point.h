// The directory beneath a volume's mount. A mount that goes while its job may still run leaves it
// read-only, so that a checkpoint fails, and is not written to where nobody will look.
#pragma once

#include "core/file.h"
#include "job/job_generated.h"

namespace stokefs::job {

class BarePoint {
 public:
  // Before the mount is made. It makes the directory, or undoes an earlier seal().
  explicit BarePoint(const MountPlanData& plan);

  // While it is still mounted.
  void seal() const;

  // Removes a run's own directory, if that has been left only for its seal, and its job has ended.
  static void clear_away(const Path& own_directory);

 private:
  Fd directory_;
  Path mark_;  // Empty if the user has named the point.
};

}  // namespace stokefs::job
