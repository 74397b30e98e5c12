// Brings a volume in step with its target's record, before anything is drained.
#pragma once

#include "transfer/drain/round.h"

namespace stokefs::drain {

// How a volume stands to the record.
enum class Standing : uint8_t {
  in_step,
  unheard,    // It has committed the newest round, and its mirrors have yet to show that.
  behind,     // Another volume, or a later state of this one, has drained since.
  no_record,  // It has been removed.
  unrelated,  // It is another record, or an older state of it.
};

Standing standing_of(const scratch::VolumeData& volume, const HeaderData& head);

struct Reconciled {
  Head head;
  std::optional<Drained> restored;
};

// The context's client must hold the drain's lease. A volume that is being restored or is behind
// gets what the target has. Errc::diverged if that would lose something of either.
Result<Reconciled> reconcile(const Context& context);

}  // namespace stokefs::drain
