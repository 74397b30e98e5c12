#include "client/volume/file_table.h"

#include <fcntl.h>

#include <algorithm>

#include "core/log.h"
#include "core/process.h"

namespace stokefs::scratch {

// What waits in a file's queue holds that file.
FileTable::~FileTable() {
  for (const auto& [number, file] : files_) {
    file->queue.abandon();
  }
  for (const auto& [number, handle] : handles_) {
    handle->file->queue.abandon();
  }
}

SharedFile FileTable::find_file(uint64_t inode) const {
  const auto found = files_.find(inode);
  return found == files_.end() ? nullptr : found->second;
}

Result<SharedHandle> FileTable::find_handle(uint64_t number) const {
  const auto found = handles_.find(number);
  if (found == handles_.end()) {
    return fail(Errc::io, "the file was opened before the mount's worker died");
  }
  return found->second;
}

uint64_t FileTable::add(Handle handle) {
  const auto added = std::make_shared<Handle>(std::move(handle));
  added->file->handles.insert(added.get());
  files_[added->file->inode.number] = added->file;
  const bool only_reads = (added->flags & O_ACCMODE) == O_RDONLY && !added->has_changed_file;
  added->process = only_reads ? 0 : process_of_threads(added->opener, added->opener);
  added->number = (++last_handle_ << 1U) | (only_reads ? 1U : 0U);
  handles_[added->number] = added;
  return added->number;
}

void FileTable::renumber(uint64_t from, uint64_t to) {
  handles_[to] = handles_.extract(from).mapped();
  handles_[to]->number = to;
}

SharedHandle FileTable::remove(uint64_t number) {
  const auto removed = handles_.extract(number);
  if (!removed) {
    return nullptr;
  }
  removed.mapped()->file->handles.erase(removed.mapped().get());
  return removed.mapped();
}

// The queue is in the middle of a call as it becomes empty, so the file goes a moment later.
void FileTable::forget_if_unused(const SharedFile& file) {
  if (!file->handles.empty()) {
    return;
  }
  file->reader.forget();
  const Action forget = lifetime_.guard([this, file] {
    if (!file->queue.is_empty()) {
      forget_if_unused(file);
    } else if (file->handles.empty() && find_file(file->inode.number) == file) {
      files_.erase(file->inode.number);
    }
  });
  file->queue.in_turn([&loop = loop_, forget](const Action& next) {
    loop.post(forget);
    next();
  });
}

std::vector<uint64_t> FileTable::locked() const {
  std::vector<uint64_t> inodes;
  for (const auto& [inode, file] : files_) {
    if (file->rests_on_locks() || file->unlocks_under_way > 0) {
      inodes.push_back(inode);
    }
  }
  return inodes;
}

// A file that is fenced takes its locks along, and their holders may be writing others.
bool FileTable::lose_locks_of(const std::set<uint64_t>& inodes) {
  if (inodes.empty()) {
    return false;
  }
  fence_if([&](const OpenFile& file) {
    return file.rests_on_locks() && inodes.contains(file.inode.number);
  });
  const size_t kept = locked().size();
  for (size_t open = 0; std::exchange(open, files_.size()) != files_.size();) {
    fence_if([this](const OpenFile& file) { return is_unguarded(file); });
  }
  return locked().size() < kept;
}

// A writer that has been killed may have held one of the locks.
bool FileTable::is_unguarded(const OpenFile& file) const {
  bool has_live_writer = false;
  for (const Handle* handle : file.handles) {
    if ((handle->flags & O_ACCMODE) == O_RDONLY || handle->is_stand_in) {
      continue;
    }
    for (const pid_t user : {handle->process, handle->last_writer.value_or(handle->process)}) {
      const bool is_alive = process_of_threads(user, user) != 0;
      if ((is_alive || user == 0) && lock_holders.bars(user)) {
        return true;
      }
      has_live_writer |= is_alive;
    }
  }
  return file.queue.has_writes() && !has_live_writer;
}

void FileTable::fence_all() {
  fence_if([](const OpenFile&) { return true; });
}

void FileTable::fence_if(const std::function<bool(const OpenFile&)>& is_chosen) {
  for (const auto& [inode, file] : files_) {
    *file->fence = is_chosen(*file);
    if (*file->fence && file->rests_on_locks()) {
      log::error("the locks on inode {} were lost while the mount was silent", inode);
      for (const Handle* handle : file->handles) {
        lock_holders.lose(handle->number);
      }
    }
  }
  std::erase_if(files_, [](const auto& each) { return *each.second->fence; });
}

void FileTable::flush_all() {
  for (const auto& [number, handle] : handles_) {
    handle->file->queue.flush(WriteQueue::Mark::none, [](const auto&) {});
  }
}

bool FileTable::is_idle() const {
  return std::ranges::all_of(files_,
                             [](const auto& each) { return each.second->queue.is_empty(); });
}

bool FileTable::may_hold_up_release(const OpenFile& file, Deadline flushed) const {
  return (!file.reads.empty() && *file.reads.begin() <= flushed) ||
         background_requests >= kMaxBackgroundRequests;
}

void flush_files(const std::vector<SharedFile>& files, Callback<void> done) {
  struct Joint {
    size_t unfinished = 0;
    Result<void> outcome;
  };
  const auto joint = std::make_shared<Joint>(Joint{.unfinished = files.size() + 1});
  const Callback<void> finish = [joint, done = std::move(done)](const Result<void>& flushed) {
    joint->outcome = joint->outcome ? flushed : joint->outcome;
    if (--joint->unfinished == 0) {
      done(joint->outcome);
    }
  };
  for (const SharedFile& file : files) {
    file->queue.flush(WriteQueue::Mark::none, finish);
  }
  finish({});
}

}  // namespace stokefs::scratch
