// Keeps a second daemon out of a directory.
#pragma once

#include <sys/types.h>

#include <optional>

#include "core/file.h"

namespace stokefs {

// Makes the directory if need be and locks it for as long as the descriptor is open. The kernel
// drops the lock when its holder dies.
Result<Fd> lock_directory(const Path& directory);

// Fails once the lock's file has been deleted: it then keeps nobody out.
Result<void> check_still_locked(const Fd& lock, const Path& directory);

// The process that holds the directory, if any; 0 if it runs in another PID namespace or on another
// host. For use by other processes only: asking drops the caller's own lock.
std::optional<pid_t> directory_holder(const Path& directory);

}  // namespace stokefs
