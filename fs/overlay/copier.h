// Gives lower entries their copies in the volume. A file's copy appears whole or not at all. A
// directory's copy begins empty, and is there to hold the names that change.
#pragma once

#include "fs/dataset/file_system.h"
#include "fs/overlay/upper_files.h"

namespace stokefs::overlay {

class Copier {
 public:
  Copier(FileSystem& lower, scratch::VolumeLink& link, Marks& marks, UpperFiles& files,
         bool has_predecessor)
      : lower_(lower),
        link_(link),
        marks_(marks),
        files_(files),
        has_predecessor_(has_predecessor) {}

  // Each gives the volume's inode that stands for a node of either layer.

  // 0 if it has not been copied.
  void find(uint64_t node, const Callback<uint64_t>& done);

  // Likewise, whatever its marks. A directory has a copy and no mark if only something below it has
  // changed.
  void find_by_path(uint64_t node, const Callback<uint64_t>& done);

  void copy(uint64_t node, const Callback<uint64_t>& done) {
    copy(node, {UINT64_MAX, nullptr}, done);
  }

  // A copy can take long. If the caller is killed meanwhile, this fails, since its change could
  // land on top of a later job's. The copy ends at `most_bytes` if the caller may still truncate
  // it.
  void copy_for(const Caller& caller, uint64_t node, const Callback<uint64_t>& done,
                uint64_t most_bytes = UINT64_MAX);

  // That which carries a file's locks. A copy keeps its original's, since it may be made while they
  // are held, and other mounts may then meet it under another name.
  void find_lock_inode(uint64_t node, const Callback<uint64_t>& done);

  // The node by which the kernel is to know an inode of the volume.
  [[nodiscard]] uint64_t node_for(uint64_t volume_inode) const;
  void note_copy(uint64_t lower_node, uint64_t volume_inode);

  // For a descriptor that may write to a file which has no copy yet. Another mount may make one,
  // and move it. If that has happened already, this fails, and the kernel looks the name up again.
  Result<void> add_writer(uint64_t node, uint64_t descriptor);
  void remove_writer(uint64_t node, uint64_t descriptor) { writers_.erase({node, descriptor}); }

  // Before a mark lets another mount move a file's copy, this holds it for those who change it.
  void on_mark(uint64_t node, Mark mark, const Action& done);

  // What the dataset has, whether or not there is a copy. Short only at its end.
  void read_original(uint64_t node, uint64_t offset, uint64_t length, const Callback<Buffer>& done);

 private:
  struct Job;

  struct Length {
    uint64_t bytes = 0;
    std::function<bool()> is_wanted;  // If not, a shorter copy is made whole after all.
  };

  [[nodiscard]] bool has_lost_copy(uint64_t node) const;
  [[nodiscard]] bool is_copy_of(uint64_t node, const InodeData& file) const;
  void make_folders(uint64_t node, const Callback<uint64_t>& done);
  void describe_copy(uint64_t node, const LowerPlace& place, uint64_t folder,
                     const Callback<scratch::MakeRequestData>& done);
  [[nodiscard]] std::string name_in_volume(uint64_t node, const LowerPlace& place) const;
  void copy(uint64_t node, const Length& length, const Callback<uint64_t>& done);
  void make_copy(uint64_t node, const Length& length, const Callback<uint64_t>& done);
  void make_link(const Job& job);
  void fill(const Job& job, uint64_t offset);
  void publish(const Job& job);
  void hold_moving_copy(uint64_t node, const Action& done);
  void keep_unnamed(const Job& job);
  void take(const Job& job, uint64_t copy);
  void take_rival(const Job& job);

  FileSystem& lower_;
  scratch::VolumeLink& link_;
  Marks& marks_;
  UpperFiles& files_;
  bool has_predecessor_;  // A worker, whose copies the kernel may have shown.
  std::unordered_map<uint64_t, uint64_t> copies_;     // By plain node.
  std::unordered_map<uint64_t, uint64_t> originals_;  // The other way round, but for directories.
  std::map<uint64_t, std::vector<Callback<uint64_t>>> copying_;
  std::map<uint64_t, std::vector<Action>> following_;  // Until a moving copy is held.
  std::set<std::pair<uint64_t, uint64_t>> writers_;    // Nodes and descriptors.
};

}  // namespace stokefs::overlay
