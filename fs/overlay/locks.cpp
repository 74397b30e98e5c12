#include "fs/overlay/locks.h"

#include "meta/protocol/lmdb.h"

namespace stokefs::overlay {
namespace {

bool may_open_lmdb(const Locks::Request& request) {
  return scratch::is_on_first_byte(request.lock) && !request.waits && !request.lock.only_tests &&
         request.lock.kind == scratch::LockKind::exclusive;
}

}  // namespace

// LMDB's locks tell who shares the memory of its lock file, and each node has its own. The metadata
// service knows SQLite's WAL index by its name, which only a copy has.
void Locks::choose_inode(const Request& request, std::string_view path,
                         const Callback<uint64_t>& done) {
  const uint64_t node = request.lock.inode;
  const auto data_path = scratch::lmdb_data_of(path);
  if (!inodes_.contains({node, request.handle})) {
    done(fail(Errc::io, "the file has been closed"));
  } else if (data_path && may_open_lmdb(request)) {
    mappings_.make_private(node);
    lmdb_.open({node, request.handle, *data_path},
               then(done, [=, this] { done(lock_only_inode(shared_.client, node)); }));
  } else if (path.ends_with("-shm")) {
    copier_.copy(node, done);
  } else {
    copier_.find_lock_inode(node, done);
  }
}

void Locks::open(const Request& request, const Callback<uint64_t>& done) {
  const std::pair key(request.lock.inode, request.handle);
  if (const uint64_t inode = inodes_[key]; inode != 0 || files_.has_lost_lock(request.handle)) {
    done(inode);
    return;
  }
  const auto open_handle = then(done, [=, this](uint64_t inode) {
    if (!inodes_.contains(key)) {
      done(fail(Errc::io, "the file has been closed"));
      return;
    }
    if (inodes_[key] != 0) {
      done(inodes_[key]);
      return;
    }
    files_.reopen(request.handle, inode, then(done, [=, this] {
                    if (const auto still = inodes_.find(key); still != inodes_.end()) {
                      still->second = inode;
                    }
                    done(inode);
                  }));
  });
  if (request.lock.is_flock) {
    choose_inode(request, "", open_handle);
    return;
  }
  find_path_(request.lock.inode, then(done, [=, this](const std::string& path) {
               choose_inode(request, path, open_handle);
             }));
}

// LMDB takes any failure of its first lock to mean that another process sets the lock file up, and
// asks for a shared one. So that must fail too.
void Locks::lock(const Request& request, const Callback<Rival>& done) {
  const auto refusal = refusals_.find(request.handle);
  if (refusal != refusals_.end() && scratch::is_on_first_byte(request.lock) &&
      request.lock.kind == scratch::LockKind::shared) {
    done(refusal->second);
    return;
  }
  if (!may_open_lmdb(request)) {
    lock_in_volume(request, done);
    return;
  }
  refusals_.erase(request.handle);
  lock_in_volume(request, [=, this](const Result<Rival>& outcome) {
    if (!outcome && inodes_.contains({request.lock.inode, request.handle})) {
      refusals_.emplace(request.handle, outcome.error());
    }
    const bool is_held = !outcome && outcome.error().code == Errc::no_lock;
    done(is_held ? Result(Rival(scratch::LockData())) : outcome);
  });
}

void Locks::lock_in_volume(const Request& request, const Callback<Rival>& done) {
  const auto refresh = then(done, [=, this](const Rival& rival) {
    if (rival || request.lock.only_tests || request.lock.kind == scratch::LockKind::none) {
      done(rival);
    } else {
      tree_.attributes(request.lock.inode, [done](const Result<Found>& found) {
        done(found || found.error().code == Errc::stale ? Result(Rival()) : found.error());
      });
    }
  });
  open(request, then(done, [=, this](uint64_t inode) {
         scratch::LockRequestData lock = request.lock;
         lock.inode = inode;
         if (request.waits || !lock.is_flock || (inode & scratch::kLockOnlyBit) == 0) {
           files_.lock(request.handle, lock, request.waits, request.goes_on, refresh);
           return;
         }
         // A reader of the dataset's file may have closed it, which no flush has told.
         const auto goes_on = [request, until = Clock::now() + scratch::kTimeToRelease] {
           return Clock::now() < until && request.goes_on();
         };
         files_.lock(request.handle, lock, true, goes_on, refresh);
       }));
}

// Closing any descriptor of a file ends its process's POSIX locks, also one that has had none.
void Locks::flush(uint64_t node, uint64_t handle, uint64_t owner, pid_t thread,
                  const Action& done) {
  uint64_t through = handle;
  for (auto other = inodes_.lower_bound({node, 0});
       other != inodes_.end() && other->first.first == node && !files_.knows(through) &&
       !files_.has_lost_lock(through);
       ++other) {
    through = other->first.second;
  }
  files_.flush(through, owner, thread, [done](const Result<void>&) { done(); });
}

void Locks::release(uint64_t node, uint64_t handle) {
  inodes_.erase({node, handle});
  refusals_.erase(handle);
  lmdb_.release(handle);
  files_.release(handle);
}

}  // namespace stokefs::overlay
