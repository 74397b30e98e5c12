// A job of very many nodes, which all load one file at once.
#pragma once

#include "client/peer/peers.h"
#include "core/file.h"

namespace stokefs::simulation {

// It does so with a hundredth of the nodes, a tenth and all, and prints what each load costs. It
// ends the program, as run_scenario does.
[[noreturn]] void run_swarm(uint64_t seed, const Path& folder, size_t nodes);

// Notes in the run's report whether a mount has had anything from its peers.
void count_sharing(const peer::Counts& counts, std::string_view what);

}  // namespace stokefs::simulation
