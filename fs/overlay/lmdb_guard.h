// Keeps an LMDB database to readers on many nodes, or to a writer on one. LMDB cannot do that
// itself, since each node has its own view of the lock file. So a mount holds one lock for each
// open database: an ordinary one on the whole lock file. It is exclusive while a descriptor that
// has changed the data file is open, and for a user that has found no database beside the lock
// file. That user is making one, or reaches it by a link, or is no LMDB at all.
//
// Files are known by the inodes that carry their locks, which outlast a copy and a rename.
#pragma once

#include "fs/overlay/merged_tree.h"

namespace stokefs::overlay {

class LmdbGuard {
 public:
  struct LockFile {
    uint64_t node = 0;
    uint64_t handle = 0;
    std::string data_path;  // All but its last name is only for messages.
  };

  LmdbGuard(scratch::FileSystem& files, MergedTree& tree, Copier& copier)
      : files_(files), tree_(tree), copier_(copier) {}

  // Before LMDB's first lock through a handle. It fails while another node writes.
  void open(const LockFile& file, const Callback<void>& done);

  // Before any file's content or size changes. For a data file it fails while another node has the
  // database open.
  void before_change(uint64_t node, uint64_t handle, const Callback<void>& done);

  void release(uint64_t handle);

 private:
  struct Database;
  using SharedDatabase = std::shared_ptr<Database>;

  struct Descriptor {
    uint64_t file = 0;                   // 0 until it is known.
    std::set<SharedDatabase> databases;  // More than one if a lock file has been replaced.
  };

  void identify(uint64_t node, uint64_t handle, const Callback<uint64_t>& done);
  void find_data(const LockFile& file, const Callback<uint64_t>& done);
  void join_database(const LockFile& file, uint64_t lock_file, const Callback<void>& done);
  void use(const SharedDatabase& database, uint64_t handle, scratch::LockKind kind,
           const Callback<void>& done);
  void settle(const SharedDatabase& database);
  void forget(const SharedDatabase& database);
  void lock(const SharedDatabase& database, scratch::LockKind kind, const Callback<void>& done);

  scratch::FileSystem& files_;
  MergedTree& tree_;
  Copier& copier_;

  std::map<uint64_t, SharedDatabase> by_lock_file_;
  std::map<uint64_t, SharedDatabase> by_data_file_;
  std::map<uint64_t, Descriptor> descriptors_;  // By handle.
};

}  // namespace stokefs::overlay
