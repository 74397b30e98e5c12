// Stands in for an etcd cluster. It never loses what it has taken. A fault of its one node is the
// loss of its quorum, and a request that its sender has given up may take effect late.
#pragma once

#include "meta/failover/etcd.h"
#include "tests/simulation/world.h"

namespace stokefs::simulation {

std::shared_ptr<Etcd> start_etcd(World& world);

}  // namespace stokefs::simulation
