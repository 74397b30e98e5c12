#include "fs/overlay/lmdb_guard.h"

#include <fcntl.h>

#include "core/log.h"
#include "core/text.h"
#include "meta/protocol/lmdb.h"

namespace stokefs::overlay {
namespace {

using scratch::LockKind;

// The other node may be about to close it, or its mount may have yet to hear that it has.
constexpr Duration kTimeToClose = 5s;

}  // namespace

struct LmdbGuard::Database {
  struct Waiter {
    LockKind needs = LockKind::none;
    Callback<void> done;
  };

  // The shared lock comes first, since the data is refreshed with it.
  [[nodiscard]] LockKind next_kind() const {
    if (users.empty()) {
      return LockKind::none;
    }
    return writers.empty() || held == LockKind::none ? LockKind::shared : LockKind::exclusive;
  }

  // Whoever needs a lock that was not granted is told, and must ask again.
  void refuse(LockKind kind, const Error& error) {
    writers.clear();
    if (kind == LockKind::shared) {
      users.clear();
    }
    for (Waiter& waiter : std::exchange(waiters, {})) {
      if (waiter.needs < kind) {
        waiters.push_back(std::move(waiter));
      } else {
        waiter.done(error);
      }
    }
  }

  uint64_t lock_file = 0;
  std::string path;
  uint64_t guard = 0;  // The volume's handle that has the lock, or 0. It is also the lock's owner.
  LockKind held = LockKind::none;
  bool is_locking = false;
  std::set<uint64_t> users;  // Handles of either file.
  std::set<uint64_t> writers;
  std::vector<Waiter> waiters;
};

// A file of the dataset has another kind of path than one of the volume, so copies are compared.
void LmdbGuard::find_copy(uint64_t node, uint64_t handle, uint64_t most_bytes,
                          const Callback<Copy>& done) {
  descriptors_.try_emplace(handle);
  const auto find_path = then(done, [=, this](uint64_t inode) {
    link_.call(scratch::kGetPath, {.inode = inode},
               then(done, [=, this](const scratch::TextData& path) {
                 if (descriptors_.contains(handle)) {
                   done(Copy{inode, path.text});
                 } else {
                   done(fail(Errc::io, "the file has been closed"));
                 }
               }));
  });
  copier_.copy(node, find_path, most_bytes);
}

LmdbGuard::SharedDatabase LmdbGuard::database_of(uint64_t lock_file, const std::string& path) {
  SharedDatabase& database = databases_[path];
  if (!database || database->lock_file != lock_file) {
    database = std::make_shared<Database>(Database{.lock_file = lock_file, .path = path});
    for (auto& [handle, descriptor] : descriptors_) {
      descriptor.role = descriptor.role == Role::other ? Role::unknown : descriptor.role;
    }
  }
  return database;
}

void LmdbGuard::open(uint64_t node, uint64_t handle, const Callback<void>& done) {
  find_copy(node, handle, UINT64_MAX, then(done, [=, this](const Copy& file) {
              const auto data_path = scratch::lmdb_data_of(file.path);
              if (!data_path) {
                done(fail(Errc::stale, "the lock file has lost its name"));
                return;
              }
              descriptors_[handle] = {Role::lock_file, database_of(file.inode, *data_path)};
              use(handle, done);
            }));
}

void LmdbGuard::before_change(uint64_t node, uint64_t handle, uint64_t most_bytes,
                              const Callback<void>& done) {
  const auto known = descriptors_.find(handle);
  const Role role = known == descriptors_.end() ? Role::unknown : known->second.role;
  if (role == Role::data_file) {
    use(handle, done);
    return;
  }
  if (role != Role::unknown || databases_.empty()) {
    done({});
    return;
  }
  find_copy(node, handle, most_bytes, then(done, [=, this](const Copy& file) {
              if (Descriptor& descriptor = descriptors_[handle]; descriptor.role == Role::unknown) {
                const auto open = databases_.find(file.path);
                descriptor = open == databases_.end() ? Descriptor{Role::other}
                                                      : Descriptor{Role::data_file, open->second};
              }
              before_change(node, handle, most_bytes, done);
            }));
}

void LmdbGuard::use(uint64_t handle, const Callback<void>& done) {
  const auto [role, database] = descriptors_[handle];
  if (files_.is_fenced(database->guard)) {
    done(fail(Errc::io, "another node has taken the database"));
    return;
  }
  database->users.insert(handle);
  if (role == Role::data_file) {
    database->writers.insert(handle);
  }
  database->waiters.push_back(
      {role == Role::data_file ? LockKind::exclusive : LockKind::shared, done});
  settle(database);
}

void LmdbGuard::release(uint64_t handle) {
  const auto gone = descriptors_.extract(handle);
  if (const SharedDatabase database = gone ? gone.mapped().database : nullptr) {
    database->users.erase(handle);
    database->writers.erase(handle);
    settle(database);
  }
}

// Brings the lock to what its users need, a step at a time, and then answers them.
void LmdbGuard::settle(const SharedDatabase& database) {
  if (database->is_locking) {
    return;
  }
  const LockKind kind = database->next_kind();
  if (kind != LockKind::none && kind != database->held) {
    database->is_locking = true;
    lock(database, kind, [=, this](const Result<void>& locked) {
      if (locked || kind < database->held) {
        database->held = kind;
      } else {
        database->refuse(kind, locked.error());
      }
      database->is_locking = false;
      settle(database);
    });
    return;
  }
  if (kind == LockKind::none) {
    files_.release(std::exchange(database->guard, 0));
    database->held = kind;
    if (const auto open = databases_.find(database->path);
        open != databases_.end() && open->second == database) {
      databases_.erase(open);
    }
  }
  for (const Database::Waiter& waiter : std::exchange(database->waiters, {})) {
    waiter.done(waiter.needs <= kind ? Result<void>() : fail(Errc::io, "the file has been closed"));
  }
}

void LmdbGuard::lock(const SharedDatabase& database, LockKind kind, const Callback<void>& done) {
  const uint64_t inode = lock_only_inode({}, database->lock_file);
  if (database->guard == 0) {
    files_.open({.inode = inode}, {.flags = O_RDONLY},
                then(done, [=, this](const scratch::FileSystem::Opened& opened) {
                  database->guard = opened.handle;
                  lock(database, kind, done);
                }));
    return;
  }
  const auto take = then(done, [=, this](const scratch::FileSystem::Rival& rival) {
    if (rival) {
      const Error refusal =
          fail(Errc::no_lock, "cannot {} the LMDB database {}, since another node {}",
               kind == LockKind::shared ? "open" : "write to", quote(database->path),
               rival->kind == LockKind::shared ? "has it open" : "is writing to it");
      log::warning("{}", refusal.message);
      done(refusal);
    } else if (database->held == LockKind::none) {
      refresh(scratch::kRoot, database->path, done);
    } else {
      done({});
    }
  });
  const scratch::LockRequestData request{.inode = inode,
                                         .kind = kind,
                                         .owner = database->guard,
                                         .pid = static_cast<uint32_t>(scratch::kMountItself)};
  const Deadline until = Clock::now() + kTimeToClose;
  files_.lock(database->guard, request, true, [until] { return Clock::now() < until; }, take);
}

// A reader opens the data file before it takes its lock, and another node may write in between.
void LmdbGuard::refresh(uint64_t folder, const std::string& path, const Callback<void>& done) {
  const size_t slash = path.find('/');
  const auto go_on = then(done, [=, this](const InodeData& found) {
    if (slash != std::string::npos && found.number != 0) {
      refresh(found.number, path.substr(slash + 1), done);
    } else if (S_ISREG(found.mode)) {
      tree_.attributes(copier_.node_for(found.number), scratch::outcome_to(done));
    } else {
      done({});
    }
  });
  link_.call(scratch::kStat, {.inode = folder, .name = path.substr(0, slash)}, or_absent(go_on));
}

}  // namespace stokefs::overlay
