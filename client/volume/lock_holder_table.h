// What a mount keeps of its locks' holders, in a form that can outlast its worker.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>

namespace stokefs::scratch {

constexpr uint32_t kMaxLockHolders = 1U << 20U;

// In place of a process. Such a lock is lost for all of the mount's users, and ends with its
// worker.
constexpr pid_t kMountItself = -1;

struct LockHolder {
  uint64_t handle;  // 0 in a slot that is free.
  uint64_t owner;
  pid_t process;
  pid_t opener;  // A thread. Whoever opened a file shares its flock.
};

// It begins as zeros, so slots that have never been used take no memory.
struct LockHolderTable {
  uint32_t count;
  std::array<LockHolder, kMaxLockHolders> slots;
};

}  // namespace stokefs::scratch
