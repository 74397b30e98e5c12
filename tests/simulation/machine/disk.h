// A host's disk: a real folder, and a record of what in it has been synced. Only the thread whose
// turn it is may use it.
//
// A file's bytes are durable once the file is synced, and a name once its folder is. It expects
// that synced bytes are never overwritten, which holds for all that StokeFS writes.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/clock.h"
#include "core/file.h"

namespace stokefs::simulation {

class Disk {
 public:
  // With `journals_names`, a power cut undoes no change to a folder.
  Disk(Path root, bool journals_names);

  [[nodiscard]] const Path& root() const { return root_; }

  // Takes simulated time, and has no effect if its process dies meanwhile. It first wakes the key
  // that is this disk's address.
  void sync(int fd);

  [[nodiscard]] bool is_durable(const Path& file) const;

  // Any part of what has not been synced may be lost. No process may be using the disk.
  void lose_power();

  bool is_full = false;

 private:
  // Its descriptor keeps the content of a file whose removal may be undone.
  struct File {
    Fd fd;
    uint64_t synced_bytes = 0;
  };
  using Names = std::map<std::string, File*>;  // Null for a folder.

  File& file_at(const Path& path);
  Names names_in(const Path& folder);
  void undo_names(const Path& folder);
  void lose_power_in(const Path& folder);

  Path root_;
  bool journals_names_;
  std::map<ino_t, File> files_;
  std::map<Path, Names> synced_names_;
};

}  // namespace stokefs::simulation
