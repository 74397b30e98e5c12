// What a daemon tells the service manager that started it, if one did: see sd_notify(3).
#pragma once

namespace stokefs::cli {

// That it has started. A manager that cannot be told is a warning in the log.
void report_ready();

}  // namespace stokefs::cli
