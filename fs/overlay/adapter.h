// Puts an overlay together, and answers the FUSE requests that concern a change. It leaves the
// others to the adapter of datasets.
#pragma once

#include <fcntl.h>

#include "fs/dataset/adapter.h"
#include "fs/overlay/locks.h"
#include "fs/overlay/merged_listings.h"

namespace stokefs::overlay {

class Adapter final : public stokefs::Adapter {
 public:
  struct Layers {
    FileSystem& lower;
    PushFilter& pushes;  // That `lower` goes through.
    scratch::VolumeLink& link;
    scratch::FileSystem& upper;
    Id predecessor;  // The session of the mount's last worker, if one has died.
  };

  // Locks that hold across mounts need a request for each open and close, which slows small files.
  // Without `shares_locks` the kernel keeps the locks, and soon stops telling of opens.
  static const fuse_lowlevel_ops& operations(bool shares_locks);

  Adapter(const Layers& layers, Session& session, const SharedState& shared, bool shares_locks,
          Stats stats);

  // Before the first request: those of all versions that an earlier worker has shown.
  void load_marks(const Callback<void>& done, uint32_t from_slot = 1);

  [[nodiscard]] bool may_repeat(Bytes request) const override;
  [[nodiscard]] uint64_t sent_blobs() const override { return layers_.upper.sent_blobs(); }
  void path_of(uint64_t inode, Callback<std::string> done) override;
  [[nodiscard]] bool is_in_kernel() const { return kernel_.is_in_kernel(); }

 private:
  struct Operations;
  struct HandleOperations;

  static constexpr uint64_t kDirectBit = 1U << 8U;
  static constexpr uint64_t kMapperShift = 42;  // A process's number has at most 22 bits.

  static void add_handle_operations(fuse_lowlevel_ops& table);

  [[nodiscard]] bool is_unchanged(uint64_t node) const {
    return !is_upper(node) && (marks_.of(node) & kCopied) == 0;
  }

  [[nodiscard]] bool may_map(int flags) const {
    return shares_locks_ && (flags & O_ACCMODE) == O_RDWR;
  }

  // `flags` are those of open(). The handle's lowest byte is the access, and the next bit says
  // that it passes the cache. Its top names the process that may write through a mapping, since the
  // kernel does not, and that process may lose a lock.
  fuse_file_info open_file(int flags, FileAccess access, pid_t thread);
  static pid_t mapper_of(uint64_t handle) { return static_cast<pid_t>(handle >> kMapperShift); }
  uint64_t new_handle() { return ++last_handle_ * 2 * kDirectBit % (1ULL << kMapperShift); }

  void on_mark(uint64_t node, Mark mark, bool is_own, const Action& done);
  void outdate_pages(uint64_t node);
  void find_path(std::optional<Duration> patience, uint64_t inode, Callback<std::string> done);

  Layers layers_;
  const SharedState& shared_;
  bool shares_locks_;
  uint64_t last_handle_ = Id::random().low;  // So that a dead worker's are not given again.
  Invalidator kernel_;
  Marks marks_;
  Mappings mappings_;
  UpperFiles files_;
  Copier copier_;
  MergedTree tree_;
  MergedListings listings_;
  LmdbGuard lmdb_;
  Locks locks_;
};

}  // namespace stokefs::overlay
