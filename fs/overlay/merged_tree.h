// The names and attributes of both layers as one tree, by node. A change fails if the thread that
// asks for it has lost a lock.
#pragma once

#include "fs/overlay/copier.h"

namespace stokefs::overlay {

class MergedTree {
 public:
  MergedTree(FileSystem& lower, scratch::VolumeLink& link, Marks& marks, UpperFiles& files,
             Copier& copier, Invalidator& kernel)
      : lower_(lower),
        link_(link),
        marks_(marks),
        files_(files),
        copier_(copier),
        kernel_(kernel) {}

  void lookup(uint64_t parent, const std::string& name, pid_t caller, const Callback<Found>& done);
  void attributes(uint64_t node, const Callback<Found>& done);
  void read_link(uint64_t node, const Callback<std::string>& done);

  // `is_cached` says that the kernel keeps the pages.
  void read(uint64_t node, uint64_t offset, uint64_t length, bool is_cached,
            const Callback<std::vector<Buffer>>& done);

  // The attributes of what has that name in an open file's folder. They are zeros if nothing has.
  void find_sibling(uint64_t node, const std::string& name, const Callback<Found>& done);

  void set(uint64_t node, const scratch::SetRequestData& change, const Caller& caller,
           const Callback<Found>& done);

  // The requests have nodes in place of the volume's inodes.
  void make(const scratch::MakeRequestData& request, pid_t thread, const Callback<Found>& done);
  void link(const scratch::LinkRequestData& request, const Caller& caller,
            const Callback<Found>& done);
  void remove(uint64_t parent, const std::string& name, bool is_directory, pid_t thread,
              const Callback<void>& done);
  void rename(const scratch::RenameRequestData& request, const Caller& caller,
              const Callback<void>& done);

 private:
  // What the layers have at a name.
  struct Name {
    Found lower;      // Its inode number is 0 if there is none, or it has been removed.
    InodeData upper;  // Likewise. It is not looked for at an unchanged entry.

    [[nodiscard]] uint64_t lower_node() const { return lower.attributes.st_ino; }
    [[nodiscard]] bool is_lower_directory() const { return S_ISDIR(lower.attributes.st_mode); }
    [[nodiscard]] bool exists() const { return lower_node() != 0 || upper.number != 0; }
  };

  void resolve(uint64_t parent, const std::string& name, const Callback<Name>& done);
  void add_upper(uint64_t parent, const std::string& name, const Found& lower,
                 const Callback<Name>& done);
  void show_entry(uint64_t parent, const Name& name, const Callback<Found>& done);
  void show_upper(uint64_t parent, const InodeData& inode, const Callback<Found>& done);
  void show_directory(const Found& lower, const Callback<Found>& done);
  void keep_if_open(const Name& name, const Callback<void>& done);
  void remove_directory(const Name& name, const scratch::PlaceData& place, pid_t thread,
                        const Callback<void>& done);
  void remove_file(const Name& name, const scratch::PlaceData& place, pid_t thread,
                   const Callback<void>& done);
  void detach(const Name& source, const Callback<void>& done);
  void make_way(const Name& target, const scratch::PlaceData& place, pid_t thread,
                const Callback<void>& done);
  void move(const scratch::RenameRequestData& request, const Name& source, const Name& target,
            pid_t thread, const Callback<void>& done);
  void copy_and_move(const scratch::RenameRequestData& request, const Name& source,
                     const Name& target, const Caller& caller, const Callback<void>& done);

  FileSystem& lower_;
  scratch::VolumeLink& link_;
  Marks& marks_;
  UpperFiles& files_;
  Copier& copier_;
  Invalidator& kernel_;
  std::unordered_map<uint64_t, InodeData> directories_;  // The copies of lower ones, as last seen.
};

}  // namespace stokefs::overlay
