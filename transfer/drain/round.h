// One round of draining, from its plan to the mirrors that show it.
#pragma once

#include "transfer/drain/record_log.h"

namespace stokefs::drain {

struct Drained {
  uint64_t files = 0;
  uint64_t bytes = 0;
};

// The volume must be in step with the head. Adds to `drained` as it goes. Calls the context's
// `progress` from any thread, one at a time.
Result<void> run_round(const Context& context, Head head, Drained& drained);

}  // namespace stokefs::drain
