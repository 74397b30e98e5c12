// Steps of our own, which overlap the job's and take nothing from them.
#pragma once

#include "job/relay.h"

namespace stokefs::job {

// How to start one task on each of so many nodes. `words` are more options, and the command.
Launch helper_step(size_t nodes, const Words& words, const Relay& relay, int log);

}  // namespace stokefs::job
