#include "fs/overlay/lmdb_guard.h"

#include <fcntl.h>

#include "core/log.h"
#include "core/text.h"

namespace stokefs::overlay {
namespace {

using scratch::LockKind;

// The other node may be about to close it, or its mount may have yet to hear that it has.
constexpr Duration kTimeToClose = 5s;

// A data file has this number just after its first page's header, whose size depends on the build.
constexpr std::string_view kMagic = "\xDE\xC0\xEF\xBE";
constexpr uint64_t kBytesWithMagic = 32;

bool has_magic(const std::vector<Buffer>& start) {
  return !start.empty() && text_of(start.front().bytes()).find(kMagic) != std::string_view::npos;
}

Error closed() {
  return fail(Errc::io, "the file has been closed");
}

}  // namespace

struct LmdbGuard::Database {
  struct Waiter {
    LockKind needs = LockKind::none;
    Callback<void> done;
  };

  [[nodiscard]] LockKind next_kind() const {
    if (users.empty()) {
      return LockKind::none;
    }
    return writers.empty() ? LockKind::shared : LockKind::exclusive;
  }

  // Whoever needs a lock that was not granted is told, and must ask again.
  void refuse(LockKind kind, const Error& error) {
    if (kind == LockKind::shared) {
      users.clear();
    }
    for (const uint64_t writer : std::exchange(writers, {})) {
      users.erase(writer);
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
  std::set<uint64_t> data_files;  // More than one if it has been replaced.
  std::string path;
  uint64_t guard = 0;  // The volume's handle that has the lock, or 0. It is also the lock's owner.
  LockKind held = LockKind::none;
  bool is_locking = false;
  std::set<uint64_t> users;  // Handles of either file.
  std::set<uint64_t> writers;
  std::vector<Waiter> waiters;
};

void LmdbGuard::identify(uint64_t node, uint64_t handle, const Callback<uint64_t>& done) {
  if (const uint64_t known = descriptors_[handle].file; known != 0) {
    done(known);
    return;
  }
  copier_.find_lock_inode(node, then(done, [=, this](uint64_t file) {
                            const auto still = descriptors_.find(handle);
                            if (still == descriptors_.end()) {
                              done(closed());
                              return;
                            }
                            still->second.file = file;
                            done(file);
                          }));
}

// It gives 0 if there is no database. Else the kernel's pages of the data file are now right.
void LmdbGuard::find_data(const LockFile& file, const Callback<uint64_t>& done) {
  const auto read_start = [=, this](uint64_t node) {
    tree_.read(node, 0, kBytesWithMagic, false,
               then(done, [=, this](const std::vector<Buffer>& start) {
                 if (has_magic(start)) {
                   copier_.find_lock_inode(node, done);
                 } else {
                   done(0);
                 }
               }));
  };
  const std::string name = file.data_path.substr(file.data_path.rfind('/') + 1);
  tree_.find_sibling(file.node, name, then(done, [=](const Found& data) {
                       if (S_ISREG(data.attributes.st_mode)) {
                         read_start(data.attributes.st_ino);
                       } else {
                         done(0);
                       }
                     }));
}

void LmdbGuard::join_database(const LockFile& file, uint64_t lock_file,
                              const Callback<void>& done) {
  find_data(file, then(done, [=, this](uint64_t data_file) {
              if (!descriptors_.contains(file.handle)) {
                done(closed());
                return;
              }
              SharedDatabase& database = by_lock_file_[lock_file];
              if (!database) {
                database = std::make_shared<Database>(
                    Database{.lock_file = lock_file, .path = file.data_path});
              }
              if (data_file != 0) {
                database->data_files.insert(data_file);
                by_data_file_[data_file] = database;
              }
              use(SharedDatabase(database), file.handle,
                  data_file == 0 ? LockKind::exclusive : LockKind::shared, done);
            }));
}

// It looks twice, since another node may make or change the database until the lock is granted.
void LmdbGuard::open(const LockFile& file, const Callback<void>& done) {
  identify(file.node, file.handle, then(done, [=, this](uint64_t lock_file) {
             join_database(file, lock_file,
                           then(done, [=, this] { join_database(file, lock_file, done); }));
           }));
}

void LmdbGuard::before_change(uint64_t node, uint64_t handle, const Callback<void>& done) {
  if (by_data_file_.empty()) {
    done({});
    return;
  }
  identify(node, handle, then(done, [=, this](uint64_t file) {
             if (const auto open = by_data_file_.find(file); open != by_data_file_.end()) {
               use(SharedDatabase(open->second), handle, LockKind::exclusive, done);
             } else {
               done({});
             }
           }));
}

void LmdbGuard::use(const SharedDatabase& database, uint64_t handle, LockKind kind,
                    const Callback<void>& done) {
  if (files_.is_fenced(database->guard)) {
    done(fail(Errc::io, "another node has taken the database"));
    return;
  }
  descriptors_[handle].databases.insert(database);
  database->users.insert(handle);
  if (kind == LockKind::exclusive) {
    database->writers.insert(handle);
  } else {
    database->writers.erase(handle);
  }
  database->waiters.push_back({kind, done});
  settle(database);
}

void LmdbGuard::release(uint64_t handle) {
  const auto gone = descriptors_.extract(handle);
  if (!gone) {
    return;
  }
  for (const SharedDatabase& database : gone.mapped().databases) {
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
    forget(database);
  }
  for (const Database::Waiter& waiter : std::exchange(database->waiters, {})) {
    waiter.done(waiter.needs <= kind ? Result<void>() : closed());
  }
}

void LmdbGuard::forget(const SharedDatabase& database) {
  const auto erase = [&](std::map<uint64_t, SharedDatabase>& databases, uint64_t file) {
    if (const auto open = databases.find(file);
        open != databases.end() && open->second == database) {
      databases.erase(open);
    }
  };
  files_.release(std::exchange(database->guard, 0));
  database->held = LockKind::none;
  erase(by_lock_file_, database->lock_file);
  for (const uint64_t file : database->data_files) {
    erase(by_data_file_, file);
  }
}

void LmdbGuard::lock(const SharedDatabase& database, LockKind kind, const Callback<void>& done) {
  const uint64_t inode = database->lock_file;
  if (database->guard == 0) {
    files_.open({.inode = inode}, {.flags = O_RDONLY},
                then(done, [=, this](const scratch::FileSystem::Opened& opened) {
                  database->guard = opened.handle;
                  lock(database, kind, done);
                }));
    return;
  }
  const auto take = then(done, [=](const scratch::FileSystem::Rival& rival) {
    if (rival) {
      const Error refusal =
          fail(Errc::no_lock, "cannot {} the LMDB database {}, since another node {}",
               database->held == LockKind::none ? "open" : "write to", quote(database->path),
               rival->kind == LockKind::shared ? "has it open" : "is writing to it");
      log::warning("{}", refusal.message);
      done(refusal);
    } else {
      done({});
    }
  });
  const scratch::LockRequestData request{.inode = inode,
                                         .kind = kind,
                                         .last = scratch::kMaxSize,
                                         .owner = database->guard,
                                         .pid = static_cast<uint32_t>(scratch::kMountItself)};
  const Deadline until = Clock::now() + kTimeToClose;
  files_.lock(database->guard, request, true, [until] { return Clock::now() < until; }, take);
}

}  // namespace stokefs::overlay
