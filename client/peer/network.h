// What a mount's connections to and from its peers have in common. Belongs to one event loop.
#pragma once

#include "transport/transports.h"

namespace stokefs::peer {

struct Network {
  Transports& transports;  // The mount's own.
  Credential credential;

  // Null unless the mount listens on it. It has its own locked memory, so that peers can take none
  // from the connections to the stores.
  std::unique_ptr<RdmaTransport> rdma;

  size_t turn = 0;  // Among the loops.
};

}  // namespace stokefs::peer
