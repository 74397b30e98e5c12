// Locks. Each takes its turn after the file's writes, so whoever gets it next sees them. The
// metadata service never waits, so a caller who does is served by asking again.
#include "fs/scratch/file_system.h"

namespace stokefs::scratch {
namespace {

constexpr Duration kFirstPause = 1ms;
constexpr Duration kLongestPause = 50ms;

}  // namespace

struct FileSystem::LockWait {
  uint64_t handle = 0;
  LockRequestData request;
  std::function<bool()> waits;
  Callback<Rival> done;
  Duration pause = kFirstPause;
};

void FileSystem::lock(uint64_t handle, LockRequestData request, std::function<bool()> waits,
                      Callback<Rival> done) {
  try_lock(
      std::make_shared<LockWait>(LockWait{handle, request, std::move(waits), std::move(done)}));
}

void FileSystem::try_lock(const std::shared_ptr<LockWait>& wait) {
  const auto handle = find(wait->handle);
  if (!handle) {
    wait->done(handle.error());
    return;
  }
  const SharedFile& file = (*handle)->file;
  const LockRequestData& request = wait->request;
  if (!request.only_tests && request.kind != LockKind::none) {
    file->lockers[{request.is_flock, request.owner}] = handle->get();
  }
  call_in_turn(
      file, kLock, request, [this, wait, open = file.get()](const Result<LockReplyData>& reply) {
        if (!reply || reply->locks.empty()) {
          open->learn(reply && !reply->inodes.empty() ? reply->inodes.front() : InodeData());
          wait->done(reply ? Result(Rival()) : reply.error());
        } else if (!wait->waits()) {
          LockData rival = reply->locks.front();
          rival.pid = rival.session == link_.session() ? rival.pid : 0;
          wait->done(Rival(rival));
        } else {
          const auto timer = lock_timers_.emplace(lock_timers_.end(), link_.cluster().loop());
          timer->start(wait->pause, [this, wait, timer, rival = reply->locks.front()] {
            lock_timers_.erase(timer);
            wait->waits() ? try_lock(wait) : wait->done(Rival(rival));
          });
          wait->pause = std::min(2 * wait->pause, kLongestPause);
        }
      });
}

void FileSystem::unlock(const SharedFile& file, std::pair<bool, uint64_t> locker) {
  file->lockers.erase(locker);
  call_in_turn(
      file, kLock,
      {.inode = file->inode.number,
       .is_flock = locker.first,
       .last = kMaxSize,
       .owner = locker.second},
      [](const auto&) {}, kEndlessPatience);
}

}  // namespace stokefs::scratch
