// The content of upper files, by node. The kernel may tell an overlay of no open and no close,
// since those requests slow down the dataset's small files. So each write is stored before it is
// answered, and the attributes that precede each open show whether cached pages are still right.
#pragma once

#include "fs/overlay/invalidator.h"
#include "fs/overlay/mappings.h"

namespace stokefs::overlay {

class UpperFiles {
 public:
  struct File {
    uint64_t node = 0;  // A copy keeps its lower one.
    uint64_t inode = 0;
  };

  struct Write {
    uint64_t offset = 0;
    Buffer bytes;
    bool appends = false;
    bool is_from_mapping = false;
    bool passes_cache = false;  // Linux before 6.6 then keeps the pages that it outdates.
    pid_t thread = 0;
  };

  // `predecessor` is the session of the mount's last worker, if one has died.
  UpperFiles(scratch::VolumeLink& link, scratch::FileSystem& files, Mappings& mappings,
             Invalidator& kernel, const Id& predecessor)
      : link_(link),
        files_(files),
        mappings_(mappings),
        kernel_(kernel),
        predecessor_(predecessor),
        sweep_(link.clients().loop()) {}

  // Of an inode, or of a name in one.
  void stat(const scratch::PlaceData& place, const Callback<InodeData>& done);

  // For a reply, which the kernel may not keep. `parent` is 0 unless the kernel counts it as a
  // lookup.
  void show(uint64_t node, const InodeData& inode, uint64_t parent, const Callback<Found>& done);
  void forget(uint64_t node, uint64_t lookups);

  // Where the kernel has last looked a regular file up, or 0.
  [[nodiscard]] uint64_t parent_of(uint64_t node) const;

  // The file stays open for its node.
  void create(const scratch::MakeRequestData& request, pid_t thread,
              const Callback<InodeData>& done);

  // It then lasts while a process has it open, whichever node removes it.
  void hold(const File& file, const Callback<void>& done) {
    with_handle(file, scratch::outcome_to(done));
  }

  // For a descriptor that `Mappings` has just got. The kernel's pages are then right.
  void prepare_for_mapping(const File& file, const Callback<void>& done);

  // For a file that is about to lose its name: it lasts until the kernel forgets it.
  void keep(const File& file, const Callback<void>& done);

  // `is_cached` says that the kernel keeps the pages.
  void read(const File& file, uint64_t offset, uint64_t length, bool is_cached,
            const Callback<std::vector<Buffer>>& done);
  void write(const File& file, const Write& write, const Callback<void>& done);
  void punch(const File& file, scratch::PunchRequestData request, pid_t thread,
             const Callback<void>& done);
  void set(const File& file, scratch::SetRequestData request, pid_t thread,
           const Callback<InodeData>& done);
  void sync(const File& file, const Callback<void>& done);

  // The kernel's pages show what is not stored. They go when the file is next shown.
  void note_refused_write(uint64_t node) { known_[node].has_refused_write = true; }

  // As write(), but only a later sync() stores it.
  void write_behind(const File& file, uint64_t offset, const Buffer& bytes,
                    const Callback<void>& done);

  // As if the kernel had forgotten it.
  void close(uint64_t node);

 private:
  struct Known {
    uint64_t lookups = 0;
    uint64_t parent = 0;
    bool has_refused_write = false;
    std::optional<uint64_t> foreign_version;  // That the kernel's pages are no older than.
    uint64_t right_until = 0;                 // A later version of which that is true too.
    uint64_t size = 0;                        // As the kernel has last been told.
    std::shared_ptr<std::vector<Action>> after_refresh;  // While one is under way.
    std::optional<uint64_t> kept_handle;
  };

  void show_with_right_pages(uint64_t node, const InodeData& inode, const Callback<Found>& done);
  [[nodiscard]] uint64_t cached_version_of(uint64_t node) const;
  void note_version(uint64_t node, const InodeData& inode);
  void store(const File& file, const Write& write, const Callback<void>& done);
  void store_inherited_pages(const File& file, const Write& write, const Callback<void>& done);
  void with_handle(const File& file, const Callback<uint64_t>& done);
  void with_followed_handle(const File& file, const Callback<uint64_t>& done);
  void close_handle(uint64_t node);
  void close_unused_later();
  uint64_t adopt(uint64_t node, uint64_t handle);

  scratch::VolumeLink& link_;
  scratch::FileSystem& files_;
  Mappings& mappings_;
  Invalidator& kernel_;
  Id predecessor_;
  std::unordered_map<uint64_t, Known> known_;
  // By node, what waits for the answer to its latest write.
  std::map<uint64_t, std::shared_ptr<std::vector<Action>>> writing_;
  LruMap<uint64_t, uint64_t> handles_;  // By node, but for those that are kept.
  std::set<uint64_t> unused_;           // Those that have had no request since the last sweep.
  Timer sweep_;
};

Found found_of(uint64_t node, const InodeData& inode);

}  // namespace stokefs::overlay
