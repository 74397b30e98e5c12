#include "tests/simulation/machine/disk.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ranges>

#include "tests/simulation/machine/random.h"
#include "tests/simulation/machine/scheduler.h"
#include "tests/simulation/machine/trace.h"

namespace stokefs::simulation {

bool Disk::Change::touches(const std::set<const Inode*>& folders) const {
  return std::ranges::any_of(names,
                             [&](const Name& each) { return folders.contains(each.folder); });
}

void Disk::Change::add_folders_to(std::set<const Inode*>& folders) const {
  for (const Name& each : names) {
    folders.insert(each.folder);
  }
}

Disk::Disk(Path root) : root_(std::move(root)) {
  std::filesystem::create_directory(root_);
}

// Null if the path leads to nothing.
Inode* Disk::find(int base, const Path& path) {
  struct stat status{};
  if (fstatat(base, path.c_str(), &status, 0) != 0) {
    return nullptr;
  }
  Inode*& inode = by_number_[status.st_ino];
  if (inode == nullptr) {
    if ((status.st_mode & S_IRUSR) == 0) {  // As copy_file leaves a file until it has filled it.
      fchmodat(base, path.c_str(), status.st_mode | S_IRUSR, 0);
    }
    inode = &inodes_.emplace_back(Fd(openat(base, path.c_str(), O_RDONLY | O_CLOEXEC)));
  }
  return inode;
}

Inode& Disk::inode_of(int fd) {
  struct stat status{};
  STOKEFS_CHECK(fstat(fd, &status) == 0);
  const auto known = by_number_.find(status.st_ino);
  return known != by_number_.end() ? *known->second : *find(AT_FDCWD, path_of_descriptor(fd));
}

int Disk::change_names(std::initializer_list<Place> places, const std::function<int()>& call) {
  std::vector<Name> names;
  for (const Place& place : places) {
    const Path whole = place.path;
    const Path path = whole.has_filename() ? whole : whole.parent_path();
    Inode* folder = find(place.base, path.has_parent_path() ? path.parent_path() : ".");
    if (folder == nullptr) {
      return call();
    }
    names.push_back({folder, path.filename(), find(folder->fd(), path.filename())});
  }
  const int outcome = call();
  if (outcome < 0) {
    return outcome;
  }
  for (Name& each : names) {
    each.after = find(each.folder->fd(), each.name);
  }
  if (names.front().after != names.front().before) {
    unsynced_.push_back({++changes_, std::move(names)});
  }
  return outcome;
}

void Disk::before_write(int fd, uint64_t offset, uint64_t length) {
  inode_of(fd).before_write(offset, length);
}

void Disk::sync(int fd) {
  const Duration time = one_in(100) ? any_time(10ms, 500ms) : any_time(100us, 5ms);
  Inode& inode = inode_of(fd);
  const Inode::SyncPoint point = inode.begin_sync();
  const uint64_t last_change = changes_;
  wake_all(this);
  sleep_for(time);
  if (S_ISDIR(inode.status().st_mode)) {
    sync_names(inode, last_change);
  } else {
    inode.end_sync(point);
  }
}

// A rename takes with it what came before it in its other folder.
void Disk::sync_names(const Inode& folder, uint64_t last_change) {
  std::set<const Inode*> durable{&folder};
  for (Change& change : std::views::reverse(unsynced_)) {
    if (change.number <= last_change && change.touches(durable)) {
      change.add_folders_to(durable);
      change.names.clear();
    }
  }
  std::erase_if(unsynced_, [](const Change& change) { return change.names.empty(); });
}

bool Disk::is_durable(const Path& file) {
  const Inode* folder = find(AT_FDCWD, file.parent_path());
  for (const Change& change : unsynced_) {
    for (const Name& each : change.names) {
      if (each.folder == folder && each.name == file.filename()) {
        return false;
      }
    }
  }
  return std::filesystem::exists(file);
}

// False if a later change stands in the way, such as the removal of the folder.
bool Disk::undo(const Change& change) {
  for (const Name& each : change.names) {
    if (each.folder->status().st_nlink == 0 || find(each.folder->fd(), each.name) != each.after) {
      return false;
    }
  }
  const Name& first = change.names.front();
  const Name& last = change.names.back();
  if (&first != &last) {
    const unsigned flags = first.after != nullptr ? RENAME_EXCHANGE : 0;
    if (renameat2(last.folder->fd(), last.name.c_str(), first.folder->fd(), first.name.c_str(),
                  flags) != 0) {
      return false;
    }
    count("unsynced renames lost");
  } else if (last.after != nullptr) {
    count("unsynced creations lost");
    std::filesystem::remove_all(path_of_descriptor(last.folder->fd()) / last.name);
  } else {
    count("unsynced removals lost");
  }
  if (last.before != nullptr && find(last.folder->fd(), last.name) == nullptr) {
    by_number_.erase(last.before->status().st_ino);
    last.before->restore(*last.folder, last.name);
    by_number_[last.before->status().st_ino] = last.before;
  }
  return true;
}

void Disk::lose_power() {
  const uint64_t rarity = any_size(1, 32);  // Of a change that has reached the disk.
  std::set<const Inode*> written;
  for (const Change& change : std::views::reverse(unsynced_)) {
    if (change.touches(written) || one_in(rarity) || !undo(change)) {
      change.add_folders_to(written);
    }
  }
  unsynced_.clear();
  for (Inode& inode : inodes_) {
    inode.lose_power();
  }
}

Disk* this_disk() {
  return is_simulating() && !is_between_turns() ? this_process().host->disk : nullptr;
}

}  // namespace stokefs::simulation
