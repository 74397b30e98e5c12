// Which lower entries have been changed, by any mount of the volume. It holds all their marks in
// memory, so that an unchanged entry costs no request.
#pragma once

#include "fs/overlay/common.h"

namespace stokefs::overlay {

// A mark is made before the change that it announces, and is never taken back.
enum Mark : uint8_t {
  kCopied = 1,   // The volume may have its copy. That of a directory has only the changed names.
  kCovered = 2,  // The volume may have another file at its name.
  kRemoved = 4,
};

class Marks {
 public:
  // For each mark that is new here. It calls `done` once the kernel no longer goes by the old
  // state.
  using OnMark = std::function<void(uint64_t node, Mark, bool is_own, Action done)>;

  // `on_announcing` is told when a wait for the other mounts begins and when the last has ended.
  Marks(scratch::VolumeLink& link, const SharedState& shared, OnMark on_mark,
        std::function<void(bool)> on_announcing);

  // Of the lower node's version. Before that, none of its entries has a mark.
  void load(uint64_t node, const Callback<void>& done);

  [[nodiscard]] uint8_t of(uint64_t lower_node) const;
  [[nodiscard]] bool are_all_removed(uint64_t first_node, uint32_t count) const;

  // The same on every mount.
  [[nodiscard]] uint64_t lock_inode_of(uint64_t lower_node) const {
    const Inode inode = Inode::from(lower_node);
    return lock_only_inode(shared_.version_in(inode.slot), inode.position);
  }

  // Returns once the other mounts go by it too. `terms` are for the mark's making.
  void add(uint64_t lower_node, Mark mark, const Callback<void>& done,
           const scratch::Terms& terms = {});

 private:
  struct Version {
    uint64_t folder = 0;  // In the volume, once it is known to exist.
    uint64_t after = 0;   // The offset of the last entry that has been read.
    bool is_loaded = false;
  };

  [[nodiscard]] std::string folder_name(uint32_t slot) const;
  void listen();
  void catch_up(uint32_t from_slot, const Callback<void>& done);
  void read_new(uint32_t slot, const Callback<void>& done);
  void take(uint32_t slot, const scratch::ListingData& page, const Action& done);
  void announce(uint64_t node, Mark mark, const Callback<void>& done);

  scratch::VolumeLink& link_;
  const SharedState& shared_;
  OnMark on_mark_;
  std::function<void(bool)> on_announcing_;
  std::map<uint64_t, uint8_t> marks_;     // By plain node.
  std::map<uint32_t, Version> versions_;  // By slot.
  Id heard_;
  size_t announcements_ = 0;
  Timer pause_;
};

// Gives the directory of that name in a volume's directory, which it makes if need be.
void make_folder(scratch::VolumeLink& link, const scratch::MakeRequestData& folder,
                 const Callback<InodeData>& done);

}  // namespace stokefs::overlay
