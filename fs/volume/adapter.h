// Turns FUSE requests into calls of a volume, and its answers into replies. The kernel may keep no
// name and no attribute. Belongs to the link's loop.
#pragma once

#include "client/read/bypass_policy.h"
#include "client/volume/file_system.h"
#include "fs/fuse/responder.h"
#include "fs/volume/listings.h"

namespace stokefs::scratch {

class Adapter final : public Responder {
 public:
  static const fuse_lowlevel_ops& operations();

  // With `may_bypass_cache`, files that are open only for writing do without the page cache, and
  // so does the first reader of a large file.
  Adapter(VolumeLink& link, FileSystem& files, bool may_bypass_cache, Stats stats)
      : Responder(link.clients().loops(), std::move(stats)),
        link_(link),
        files_(files),
        listings_(link),
        may_bypass_cache_(may_bypass_cache) {}

  [[nodiscard]] bool may_repeat(Bytes request) const override;
  [[nodiscard]] uint64_t sent_blobs() const override { return files_.sent_blobs(); }
  void path_of(uint64_t inode, Callback<std::string> done) override;

 private:
  struct Common;
  struct NameOperations;
  struct FileOperations;

  struct Lookup {
    PlaceData place;
    uint64_t inode = 0;
  };

  // A thread's last two, of different names. The kernel asks twice if it had another file cached.
  struct Lookups {
    Lookup last;
    Lookup before;
    bool is_over = false;  // The thread has asked for attributes since.
  };

  struct Creation {
    uint64_t inode = 0;
    uint64_t handle = 0;
  };

  static constexpr size_t kRememberedThreads = 1024;

  static void add_name_operations(fuse_lowlevel_ops& table);

  // A reader loses nothing with a dead worker, unless it has held a lock.
  [[nodiscard]] bool is_to_reopen(uint64_t handle) const {
    return FileTable::is_readers(handle) && !files_.knows(handle) && !files_.has_lost_lock(handle);
  }

  // Calls use(done) once the handle is one of this worker's, if it can be made one.
  template <class Done, class Use>
  void with_handle(uint64_t handle, uint64_t inode, Done done, const Use& use) {
    if (!is_to_reopen(handle)) {
      use(std::move(done));
      return;
    }
    files_.reopen(handle, inode, [done, use](const Result<void>& reopened) {
      if (reopened) {
        use(done);
      } else {
        done(reopened.error());
      }
    });
  }

  VolumeLink& link_;
  FileSystem& files_;
  Listings listings_;
  LruMap<pid_t, Lookups> lookups_;

  // Before open() returns a file that it has created, the kernel asks for that file's attributes.
  // The reply to the creation is new enough for that, which saves one call in three.
  LruMap<pid_t, Creation> creations_;

  // Of the inodes last shown to the kernel, which asks for their ACLs right after.
  LruMap<uint64_t, bool> has_xattrs_;
  bool may_bypass_cache_;
  LoadPolicy loads_;
};

}  // namespace stokefs::scratch
