#include "client/volume/lock_client.h"

#include <algorithm>

#include "core/backoff.h"
#include "core/log.h"
#include "core/process.h"
#include "meta/protocol/lmdb.h"

namespace stokefs::scratch {
namespace {

constexpr Backoff kLockPauses(1ms, 50ms);
constexpr Duration kLongestDoubt = 5s;  // The holder's mount may be dead.

// SQLite and LMDB hold such a lock while they have a database open, whose data is in other files.
bool may_guard_other_files(const LockRequestData& lock) {
  return is_on_first_byte(lock) ||
         (!lock.is_flock && lock.first == kWalIndexLockByte && lock.last == kWalIndexLockByte);
}

}  // namespace

struct LockClient::LockWait {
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
  Backoff backoff = kLockPauses;
};

void LockClient::lock(uint64_t handle, LockRequestData request, bool waits,
                      std::function<bool()> goes_on, Callback<Rival> done) {
  try_lock(std::make_shared<LockWait>(LockWait{.handle = handle,
                                               .request = request,
                                               .waits = waits,
                                               .goes_on = std::move(goes_on),
                                               .done = std::move(done)}));
}

void LockClient::try_lock(const std::shared_ptr<LockWait>& wait) {
  const LockRequestData& request = wait->request;
  const auto handle = files_.find_handle(wait->handle);
  if (!handle) {
    take_failure(*wait, handle.error());
    return;
  }
  const SharedFile& file = (*handle)->file;
  // The kernel gives a new open file the owner's number of one that it has yet to tell us is gone.
  if (const auto last = file->lockers.find({request.is_flock, request.owner});
      last != file->lockers.end() && last->second.handle != handle->get() &&
      last->second.doubt != 0 && Clock::now() < wait->began + kLongestDoubt) {
    try_lock_later(wait, {});
    return;
  }
  file->guards_other_files |= may_guard_other_files(request);
  if (!request.only_tests && request.kind != LockKind::none && !*file->fence) {
    if (files_.lock_holders.is_full()) {
      wait->done(fail(Errc::no_lock, "a mount has at most {} holders of locks", kMaxLockHolders));
      return;
    }
    const Locker::Name name(request.is_flock, request.owner);
    Locker& locker = file->lockers[name];
    const bool holds_any = locker.holds_any;
    set_holding(name, locker, false);
    locker.handle = handle->get();
    locker.process = static_cast<pid_t>(request.pid);
    locker.may_have_closed = locker.process == 0;
    set_holding(name, locker, holds_any);
  }
  file->call_in_turn(
      kLock, request,
      lifetime_.guard([this, wait, open = file.get()](const Result<LockReplyData>& reply) {
        if (!reply) {
          take_failure(*wait, reply.error());
          return;
        }
        const auto locker = open->lockers.find({wait->request.is_flock, wait->request.owner});
        if (locker != open->lockers.end() && !wait->request.only_tests) {
          set_holding(locker->first, locker->second, reply->holds_any);
        }
        if (reply->locks.empty()) {
          take_grant(wait, *open, *reply);
        } else {
          take_refusal(wait, reply->locks.front());
        }
      }));
}

// Whoever unlocks a lock that is lost has let go of it, and learns of the loss from the error.
void LockClient::take_failure(const LockWait& wait, const Error& error) {
  if (wait.request.kind == LockKind::none && files_.lock_holders.has_lost(wait.handle)) {
    files_.lock_holders.remove(wait.handle, wait.request.owner);
  }
  if (error.code == Errc::no_lock) {
    log::warning("{}", error.message);
  }
  wait.done(error);
}

void LockClient::set_holding(Locker::Name name, Locker& locker, bool holds_any) {
  const auto [is_flock, owner] = name;
  if (holds_any) {
    files_.lock_holders.add({.handle = locker.handle->number,
                             .owner = owner,
                             .process = locker.process,
                             .opener = is_flock ? locker.handle->opener : 0});
  } else if (locker.holds_any) {
    files_.lock_holders.remove(locker.handle->number, owner);
  }
  locker.holds_any = holds_any;
}

void LockClient::take_grant(const std::shared_ptr<LockWait>& wait, OpenFile& file,
                            const LockReplyData& reply) {
  file.learn(reply.inodes.empty() ? InodeData() : reply.inodes.front());
  if (may_guard_other_files(wait->request)) {
    for (const auto& [number, other] : files_.all()) {
      other->learned = {};
    }
  }
  const Action grant = [wait] { wait->done(Rival()); };
  if (file.pages && !reply.inodes.empty() && !wait->request.only_tests) {
    file.pages->refresh(grant);
  } else {
    grant();
  }
}

void LockClient::take_refusal(const std::shared_ptr<LockWait>& wait, LockData rival) {
  rival.pid = rival.session == link_.session() ? rival.pid : 0;
  if (!wait->goes_on() || (!wait->waits && !wait->is_in_doubt(rival))) {
    wait->done(Rival(rival));
    return;
  }
  try_lock_later(wait, rival);
}

void LockClient::try_lock_later(const std::shared_ptr<LockWait>& wait, const LockData& rival) {
  timers_.after(wait->backoff.next(), [this, wait, rival] {
    if (wait->goes_on()) {
      try_lock(wait);
    } else {
      wait->done(Rival(rival));
    }
  });
}

// SQLite lets go of its index before it closes the log, which the next node must find whole. The
// flushes begin at once: a later write to the log may have to wait for a later one to the index.
void LockClient::await_other_files(OpenFile& index) {
  struct Flushes {
    bool have_ended = false;
    Action next = [] {};
  };
  std::vector<SharedFile> others;
  for (const auto& [number, other] : files_.all()) {
    if (!other->guards_other_files && other->queue.has_writes()) {
      others.push_back(other);
    }
  }
  const auto flushes = std::make_shared<Flushes>();
  index.queue.in_turn([flushes](const Action& next) {
    if (flushes->have_ended) {
      next();
    } else {
      flushes->next = next;
    }
  });
  flush_files(others, [flushes](const Result<void>&) {
    flushes->have_ended = true;
    flushes->next();
  });
}

void LockClient::unlock(const SharedFile& file, Locker::Name name) {
  const auto locker = file->lockers.extract(name);
  const size_t held = locker && locker.mapped().holds_any ? 1 : 0;
  file->unlocks_under_way += held;
  if (locker) {
    set_holding(name, locker.mapped(), false);
  }
  if (file->guards_other_files) {
    await_other_files(*file);
  }
  file->call_in_turn(
      kLock,
      {.inode = file->inode.number, .is_flock = name.first, .last = kMaxSize, .owner = name.second},
      [open = file.get(), held](const auto&) { open->unlocks_under_way -= held; },
      {.patience = kEndlessPatience});
}

// These calls take no turn, so neither writes nor an outage hold up a close that changed nothing.
void LockClient::doubt_locks(const Handle& flushed, pid_t thread, const Action& done) {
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
      locker.doubt = last_doubt_ + 1;
    }
  }
  if (owners.empty()) {
    done();
    return;
  }
  const uint64_t close = ++last_doubt_;
  const Action settle = [this, file, owners, close] {
    for (auto& [name, locker] : file->lockers) {
      locker.doubt = locker.doubt == close ? 0 : locker.doubt;
    }
    if (!file->lockers.empty()) {
      link_.call(kDoubtLocks, {.inode = file->inode.number, .owners = owners, .outlasted = close},
                 [](const auto&) {}, {.fence = file->fence, .patience = kEndlessPatience});
    }
  };
  link_.call(kDoubtLocks, {.inode = file->inode.number, .owners = owners, .closed = close},
             lifetime_.guard([this, file, settle, done](const auto&) {
               after_time_to_release(file, Clock::now(), settle);
               done();
             }),
             {.fence = file->fence, .patience = kLongestDoubt});
}

void LockClient::after_time_to_release(const SharedFile& file, Deadline flushed,
                                       const Action& action) {
  timers_.after(kTimeToRelease, [=, this] {
    if (files_.may_hold_up_release(*file, flushed)) {
      after_time_to_release(file, flushed, action);
    } else {
      action();
    }
  });
}

void LockClient::release_locks(const Handle& handle) {
  for (const auto& [name, locker] : std::map(handle.file->lockers)) {
    if (locker.handle == &handle) {
      unlock(handle.file, name);
    }
  }
}

}  // namespace stokefs::scratch
