// Carries out a plan. Before a path is touched its mirror is put in doubt, and a folder's stays so
// until the end of the round: so whatever is cut short is found, and done again, by the next.
#pragma once

#include "fs/client/progress.h"
#include "fs/drain/plan.h"

namespace stokefs::drain {

struct Drained {
  uint64_t files = 0;
  uint64_t bytes = 0;
};

// Adds to `drained` as it goes. Calls `progress` from any thread, one at a time.
Result<void> run_plan(scratch::Remote& remote, Target& target, Plan plan, Progress& progress,
                      Drained& drained);

// In as many calls as it takes.
Result<void> put_mirrors(scratch::Remote& remote, std::span<const scratch::MirrorData> mirrors);

}  // namespace stokefs::drain
