// BBR spaces packets out by timers. On a short path that gains nothing, and costs a fifth of the
// CPU time of a read. Any other choice of the machine's stands.
#pragma once

namespace stokefs {

// Before it connects or listens. A connection that has begun with BBR keeps its timers for good.
void avoid_pacing(int socket);

// Once it is connected: goes back to the machine's choice if the path is long.
void suit_congestion_control_to_path(int socket);

}  // namespace stokefs
