// What a metadata service answers while it does not lead.
#pragma once

#include "meta/failover/follower.h"
#include "transport/rpc_server.h"

namespace stokefs {

// It sends callers to the leader. While it knows of none, it gives what mounted datasets need to
// stay readable, none of which can be wrong for being old. The server must not outlive the others.
void serve_as_standby(RpcServer& server, Follower& follower, Database& database);

}  // namespace stokefs
