// Locks. Each takes its turn after the file's writes, so whoever gets it next sees them. The
// metadata service never waits, so a caller who does is served by asking again.
//
// The locks of flock and F_OFD_SETLK end with their handle, but close() returns before the kernel
// tells of that, and a flush does not say whether it is the last. So a flush that may be puts them
// in doubt until the handle is released or has outlasted it. Nobody is refused for a lock in doubt.
#include <algorithm>

#include "fs/host/process.h"
#include "fs/scratch/file_system.h"

namespace stokefs::scratch {
namespace {

constexpr Duration kFirstPause = 1ms;
constexpr Duration kLongestPause = 50ms;
constexpr Duration kLongestDoubt = 5s;  // The holder's mount may be dead.

void note_outcome(OpenFile& file, const LockRequestData& request, bool is_granted) {
  const auto locker = file.lockers.find({request.is_flock, request.owner});
  if (locker == file.lockers.end() || request.only_tests) {
    return;
  }
  if (is_granted && request.kind != LockKind::none) {
    locker->second.holds_any = true;
  } else if (request.is_flock || (is_granted && request.first == 0 && request.last == kMaxSize)) {
    locker->second.holds_any = false;
  }
}

}  // namespace

struct FileSystem::LockWait {
  // Only closes that came before the request count, or a busy holder would be in doubt for ever.
  bool is_in_doubt(const LockData& rival) {
    const auto first_seen = closes.try_emplace({rival.session, rival.owner}, rival.closed).first;
    return rival.outlasted < std::min(first_seen->second, rival.closed) &&
           Clock::now() < began + kLongestDoubt;
  }

  uint64_t handle = 0;
  LockRequestData request;
  bool waits = false;
  std::function<bool()> goes_on;
  Callback<Rival> done;
  Deadline began = Clock::now();
  std::map<std::pair<Id, uint64_t>, uint64_t> closes;
  Duration pause = kFirstPause;
};

void FileSystem::lock(uint64_t handle, LockRequestData request, bool waits,
                      std::function<bool()> goes_on, Callback<Rival> done) {
  try_lock(std::make_shared<LockWait>(LockWait{.handle = handle,
                                               .request = request,
                                               .waits = waits,
                                               .goes_on = std::move(goes_on),
                                               .done = std::move(done)}));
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
    Locker& locker = file->lockers[{request.is_flock, request.owner}];
    locker.handle = handle->get();
    locker.process = static_cast<pid_t>(request.pid);
    locker.may_have_closed = locker.process == 0;
  }
  call_in_turn(file, kLock, request,
               [this, wait, open = file.get()](const Result<LockReplyData>& reply) {
                 if (!reply) {
                   wait->done(reply.error());
                   return;
                 }
                 note_outcome(*open, wait->request, reply->locks.empty());
                 if (reply->locks.empty()) {
                   open->learn(reply->inodes.empty() ? InodeData() : reply->inodes.front());
                   wait->done(Rival());
                 } else {
                   take_refusal(wait, reply->locks.front());
                 }
               });
}

void FileSystem::take_refusal(const std::shared_ptr<LockWait>& wait, LockData rival) {
  rival.pid = rival.session == link_.session() ? rival.pid : 0;
  if (!wait->goes_on() || (!wait->waits && !wait->is_in_doubt(rival))) {
    wait->done(Rival(rival));
    return;
  }
  const auto timer = lock_timers_.emplace(lock_timers_.end(), link_.cluster().loop());
  timer->start(wait->pause, [this, wait, timer, rival] {
    lock_timers_.erase(timer);
    wait->goes_on() ? try_lock(wait) : wait->done(Rival(rival));
  });
  wait->pause = std::min(2 * wait->pause, kLongestPause);
}

void FileSystem::unlock(const SharedFile& file, Locker::Name name) {
  file->lockers.erase(name);
  call_in_turn(
      file, kLock,
      {.inode = file->inode.number, .is_flock = name.first, .last = kMaxSize, .owner = name.second},
      [](const auto&) {}, kEndlessPatience);
}

// These calls take no turn, so neither writes nor an outage hold up a close that changed nothing.
void FileSystem::doubt_locks(const Handle& flushed, pid_t thread, const Action& done) {
  const SharedFile& file = flushed.file;
  std::vector<uint64_t> owners;
  for (auto& [name, locker] : file->lockers) {
    if (locker.handle != &flushed || !locker.holds_any) {
      continue;
    }
    const pid_t closer = process_of_threads(thread, thread);
    locker.may_have_closed |= closer == 0 || closer == locker.process;
    if (locker.may_have_closed) {
      owners.push_back(name.second);
    }
  }
  if (owners.empty()) {
    done();
    return;
  }
  const uint64_t close = ++last_doubt_;
  const Action settle = [this, file, owners, close] {
    if (!file->lockers.empty()) {
      link_.call(kDoubtLocks, {.inode = file->inode.number, .owners = owners, .outlasted = close},
                 [](const auto&) {}, {.session = file->session, .patience = kEndlessPatience});
    }
  };
  link_.call(kDoubtLocks, {.inode = file->inode.number, .owners = owners, .closed = close},
             [this, file, settle, done](const auto&) {
               const auto watch = lock_timers_.emplace(lock_timers_.end(), link_.cluster().loop());
               watch_for_release(*file, *watch, [this, watch, settle] {
                 lock_timers_.erase(watch);
                 settle();
               });
               done();
             },
             {.session = file->session, .patience = kLongestDoubt});
}

void FileSystem::release_locks(const Handle& handle) {
  for (const auto& [name, locker] : std::map(handle.file->lockers)) {
    if (locker.handle == &handle) {
      unlock(handle.file, name);
    }
  }
}

}  // namespace stokefs::scratch
