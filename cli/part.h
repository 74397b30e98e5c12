// The option that makes a stage one of several.
#pragma once

#include "cli/command.h"

namespace stokefs::cli {

// Gives a part from 0, whether the user counts from 0 or from 1.
Option part_option(uint32_t& part, uint32_t& parts);

}  // namespace stokefs::cli
