// The locks of an overlay that other mounts may share. A descriptor gets a handle of the volume, of
// the same number, when it is first used for a lock.
#pragma once

#include "fs/overlay/lmdb_guard.h"

namespace stokefs::overlay {

class Locks {
 public:
  using Rival = scratch::FileSystem::Rival;
  using FindPath = std::function<void(uint64_t node, Callback<std::string>)>;

  struct Request {
    uint64_t handle = 0;
    scratch::LockRequestData lock;  // With a node in place of the inode.
    bool waits = false;
    std::function<bool()> goes_on;
  };

  Locks(scratch::FileSystem& files, const SharedState& shared, MergedTree& tree, Copier& copier,
        LmdbGuard& lmdb, Mappings& mappings, FindPath find_path)
      : files_(files),
        shared_(shared),
        tree_(tree),
        copier_(copier),
        lmdb_(lmdb),
        mappings_(mappings),
        find_path_(std::move(find_path)) {}

  // Once it is granted, reads of the file show what the last holder has written.
  void lock(const Request& request, const Callback<Rival>& done);

  // As those of scratch::FileSystem.
  void flush(uint64_t node, uint64_t handle, uint64_t owner, pid_t thread, const Action& done);
  void release(uint64_t node, uint64_t handle);

 private:
  void open(const Request& request, const Callback<uint64_t>& done);
  void lock_in_volume(const Request& request, const Callback<Rival>& done);
  void choose_inode(const Request& request, std::string_view path, const Callback<uint64_t>& done);

  scratch::FileSystem& files_;
  const SharedState& shared_;
  MergedTree& tree_;
  Copier& copier_;
  LmdbGuard& lmdb_;
  Mappings& mappings_;
  FindPath find_path_;

  // By node and handle, the inode that carries the locks. It is 0 until the handle is open.
  std::map<std::pair<uint64_t, uint64_t>, uint64_t> inodes_;
  std::map<uint64_t, Error> refusals_;  // By handle.
};

}  // namespace stokefs::overlay
