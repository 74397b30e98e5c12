// Keeps an LMDB database to readers on many nodes, or to a writer on one. LMDB cannot do that
// itself, since each node has its own view of the lock file. So a mount holds one lock for each
// open database. It is exclusive while a descriptor that has changed the data file is open.
#pragma once

#include "fs/overlay/merged_tree.h"

namespace stokefs::overlay {

class LmdbGuard {
 public:
  LmdbGuard(scratch::VolumeLink& link, scratch::FileSystem& files, MergedTree& tree, Copier& copier)
      : link_(link), files_(files), tree_(tree), copier_(copier) {}

  // Before LMDB's first lock through a handle of a lock file. It fails while another node writes.
  void open(uint64_t node, uint64_t handle, const Callback<void>& done);

  // Before any file's content or size changes. For a data file it fails while another node has the
  // database open. `most_bytes` is as for Copier::copy.
  void before_change(uint64_t node, uint64_t handle, uint64_t most_bytes,
                     const Callback<void>& done);

  void release(uint64_t handle);

 private:
  struct Database;
  using SharedDatabase = std::shared_ptr<Database>;

  enum class Role : uint8_t { unknown, lock_file, data_file, other };

  struct Descriptor {
    Role role = Role::unknown;
    SharedDatabase database;
  };

  struct Copy {
    uint64_t inode = 0;
    std::string path;
  };

  void find_copy(uint64_t node, uint64_t handle, uint64_t most_bytes, const Callback<Copy>& done);
  SharedDatabase database_of(uint64_t lock_file, const std::string& path);
  void use(uint64_t handle, const Callback<void>& done);
  void settle(const SharedDatabase& database);
  void lock(const SharedDatabase& database, scratch::LockKind kind, const Callback<void>& done);
  void refresh(uint64_t folder, const std::string& path, const Callback<void>& done);

  scratch::VolumeLink& link_;
  scratch::FileSystem& files_;
  MergedTree& tree_;
  Copier& copier_;

  std::map<std::string, SharedDatabase> databases_;  // By the data file's path in the volume.
  std::map<uint64_t, Descriptor> descriptors_;       // By handle.
};

}  // namespace stokefs::overlay
