// Between FUSE's terms for locks and a volume's. Only adapters include it.
#pragma once

#include <fuse_lowlevel.h>
#include <sys/file.h>

#include "client/volume/lock_client.h"
#include "core/process.h"

namespace stokefs::scratch {

inline LockRequestData lock_of(fuse_ino_t inode, const fuse_file_info& file,
                               const struct flock& range) {
  const LockKind if_taken = range.l_type == F_WRLCK ? LockKind::exclusive : LockKind::shared;
  return {
      .inode = inode,
      .kind = range.l_type == F_UNLCK ? LockKind::none : if_taken,
      .first = static_cast<uint64_t>(range.l_start),
      .last = range.l_len == 0 ? kMaxSize : static_cast<uint64_t>(range.l_start) + range.l_len - 1,
      .owner = file.lock_owner,
      .pid = static_cast<uint32_t>(range.l_pid)};
}

// `operation` is that of flock().
inline LockRequestData flock_of(fuse_req_t request, fuse_ino_t inode, const fuse_file_info& file,
                                int operation) {
  const short if_taken = (operation & LOCK_EX) != 0 ? F_WRLCK : F_RDLCK;
  LockRequestData lock =
      lock_of(inode, file, {.l_type = (operation & LOCK_UN) != 0 ? short{F_UNLCK} : if_taken});
  lock.is_flock = true;
  lock.pid = process_of_threads(fuse_req_ctx(request)->pid, fuse_req_ctx(request)->pid);
  return lock;
}

// Any signal ends a wait, as it does on a local disk. The request is null once it is answered.
inline bool is_still_wanted(fuse_req_t request, bool waits) {
  return request != nullptr && (!waits || fuse_req_interrupted(request) == 0);
}

inline void reply_to_lock(const LockRequestData& lock, bool waits, fuse_req_t request,
                          const Result<LockClient::Rival>& rival) {
  const LockClient::Rival& held = *rival;
  if (!lock.only_tests) {
    const int refusal = waits ? EINTR : EAGAIN;
    fuse_reply_err(request, held ? refusal : 0);
    return;
  }
  struct flock found{.l_type = F_UNLCK};
  if (held) {
    found.l_type = held->kind == LockKind::exclusive ? F_WRLCK : F_RDLCK;
    found.l_start = held->first;
    found.l_len = held->last == kMaxSize ? 0 : held->last - held->first + 1;
    found.l_pid = held->pid;
  }
  fuse_reply_lock(request, &found);
}

// Take(request, file, lock, waits) serves all three requests.
template <auto Take>
void add_lock_operations(fuse_lowlevel_ops& table) {
  table.setlk = [](fuse_req_t request, fuse_ino_t inode, fuse_file_info* file, struct flock* range,
                   int waits) { Take(request, *file, lock_of(inode, *file, *range), waits != 0); };
  table.flock = [](fuse_req_t request, fuse_ino_t inode, fuse_file_info* file, int operation) {
    Take(request, *file, flock_of(request, inode, *file, operation), (operation & LOCK_NB) == 0);
  };
  table.getlk = [](fuse_req_t request, fuse_ino_t inode, fuse_file_info* file,
                   struct flock* range) {
    LockRequestData lock = lock_of(inode, *file, *range);
    lock.only_tests = true;
    Take(request, *file, lock, false);
  };
}

}  // namespace stokefs::scratch
