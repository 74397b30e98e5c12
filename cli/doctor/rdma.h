// Checks this host's RDMA devices.
#pragma once

#include "cli/doctor/doctor.h"

namespace stokefs {

// One finding for each device, through which it makes a connection to itself; or one for all.
std::vector<Finding> examine_rdma();

}  // namespace stokefs
