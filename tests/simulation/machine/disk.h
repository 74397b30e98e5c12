// A host's disk: a real folder, and a record of what in it has not been synced. Only the thread
// whose turn it is may use it.
//
// A file's bytes are durable once the file is synced, and a change of a name once its folder is.
// The changes to one folder reach the disk in order, but those to different folders need not. A
// rename is never torn, so a sync of either of its folders makes it durable.
#pragma once

#include <deque>
#include <functional>
#include <initializer_list>
#include <map>
#include <set>
#include <string>

#include "core/clock.h"
#include "tests/simulation/machine/inode.h"

namespace stokefs::simulation {

class Disk {
 public:
  // A path as the system calls take it, from a folder's descriptor or from AT_FDCWD.
  struct Place {
    int base = 0;
    const char* path = nullptr;
  };

  explicit Disk(Path root);

  [[nodiscard]] const Path& root() const { return root_; }

  // Makes a system call that creates or removes one name, or renames the first to the second, and
  // gives its outcome.
  int change_names(std::initializer_list<Place> places, const std::function<int()>& call);

  void before_write(int fd, uint64_t offset, uint64_t length);

  // Takes simulated time, and has no effect if its process dies meanwhile. It first wakes the key
  // that is this disk's address.
  void sync(int fd);

  // Whether the name is there, and no power cut can change that.
  [[nodiscard]] bool is_durable(const Path& file);

  // Any part of what has not been synced may be lost. No process may be using the disk, and the
  // caller's host must have none.
  void lose_power();

  bool is_full = false;

 private:
  // What a name led to before and after a change. Null is for nothing.
  struct Name {
    Inode* folder = nullptr;
    std::string name;
    Inode* before = nullptr;
    Inode* after = nullptr;
  };

  struct Change {
    uint64_t number = 0;
    std::vector<Name> names;

    [[nodiscard]] bool touches(const std::set<const Inode*>& folders) const;
    void add_folders_to(std::set<const Inode*>& folders) const;
  };

  Inode* find(int base, const Path& path);
  Inode& inode_of(int fd);
  void sync_names(const Inode& folder, uint64_t last_change);
  bool undo(const Change& change);

  Path root_;
  std::deque<Inode> inodes_;
  std::map<ino_t, Inode*> by_number_;
  uint64_t changes_ = 0;
  std::vector<Change> unsynced_;  // The oldest is first.
};

// That of the calling thread's host. Null if it has none.
Disk* this_disk();

}  // namespace stokefs::simulation
