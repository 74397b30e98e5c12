// The files that a client has open, and their handles. Belongs to the link's loop.
#pragma once

#include "client/volume/lock_holders.h"
#include "client/volume/open_file.h"

namespace stokefs::scratch {

// The kernel's limit on read-ahead, writes of mappings and releases that are under way. Each may be
// a MiB of a mapping, which is held until the stores take it.
constexpr unsigned kMaxBackgroundRequests = 32;

// The kernel releases a handle right after its last flush. This is the longest that takes, unless
// we hold it up.
constexpr Duration kTimeToRelease = 300ms;

class FileTable {
 public:
  FileTable(EventLoop& loop, LockHolderTable* holders) : lock_holders(holders), loop_(loop) {}
  FileTable(const FileTable&) = delete;
  FileTable& operator=(const FileTable&) = delete;

  // Drops what the files have yet to do.
  ~FileTable();

  // By inode. A file that has been fenced is no longer among them, though its handles stay.
  [[nodiscard]] const std::map<uint64_t, SharedFile>& all() const { return files_; }
  [[nodiscard]] SharedFile find_file(uint64_t inode) const;  // Null if it is not open.
  [[nodiscard]] Result<SharedHandle> find_handle(uint64_t number) const;

  // Gives the handle's number.
  uint64_t add(Handle handle);

  // Whether the handle was opened only for reading, by this worker or by an earlier one.
  static bool is_readers(uint64_t number) { return (number & 1U) != 0; }

  void renumber(uint64_t from, uint64_t to);

  // Null if there is none. The caller then calls forget_if_unused().
  SharedHandle remove(uint64_t number);

  // The file goes once it has no handle, and its queue is empty.
  void forget_if_unused(const SharedFile& file);

  // The files on which it may have locks.
  [[nodiscard]] std::vector<uint64_t> locked() const;

  // Fences those files, and any that the holders are writing. Gives whether that has given up
  // further locks.
  bool lose_locks_of(const std::set<uint64_t>& inodes);
  void fence_all();

  // Sends what has been written. It is done once it is idle.
  void flush_all();
  [[nodiscard]] bool is_idle() const;

  // The kernel keeps a release back until the handle's read-ahead is answered, and there is room
  // for another request in the background.
  [[nodiscard]] bool may_hold_up_release(const OpenFile& file, Deadline flushed) const;

  LockHolders lock_holders;
  size_t background_requests = 0;  // That are unanswered; or more, since any read counts.

 private:
  [[nodiscard]] bool is_unguarded(const OpenFile& file) const;
  void fence_if(const std::function<bool(const OpenFile&)>& is_chosen);

  EventLoop& loop_;
  std::map<uint64_t, SharedFile> files_;
  std::map<uint64_t, SharedHandle> handles_;
  uint64_t last_handle_ = Id::random().low >> 2U;  // So that a dead worker's are unknown here.
  Lifetime lifetime_;
};

// Gives the first failure, once the writes so far of all the files are committed or lost.
void flush_files(const std::vector<SharedFile>& files, Callback<void> done);

}  // namespace stokefs::scratch
