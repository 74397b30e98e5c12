// Closing files, and telling the drain which flush was a file's last.
#include <fcntl.h>

#include <algorithm>

#include "client/volume/file_system.h"
#include "core/process.h"

namespace stokefs::scratch {
namespace {

// The kernel releases a handle right after its last flush. So the first is the usual time for that,
// and the second the longest, unless we hold it up.
constexpr Duration kTimeToLook = 5ms;
constexpr Duration kTimeToRelease = 300ms;
constexpr Duration kReopenPause = 1ms;
constexpr Duration kLongestReopenWait = 5s;

struct Changer {
  pid_t process = 0;
  bool has_closed = false;
};

// A child that was forked while a checkpoint was being written, such as a loader's worker, keeps
// the handle from being released. But the file is closed if its writer has let go of it.
std::optional<Parting> judge(std::span<const Changer> writers, uint64_t inode) {
  bool is_closed = true;
  for (const Changer& writer : writers) {
    const std::optional<bool> can_write = can_write_to(writer.process, inode);
    if (can_write.value_or(false)) {
      return Parting::still_open;
    }
    is_closed &= can_write.has_value() && writer.has_closed;
  }
  return is_closed ? std::optional(Parting::closed) : std::nullopt;
}

}  // namespace

bool FileSystem::drains() const {
  return !link_.volume().target.empty() && link_.role() == Role::mount;
}

// Else the drain might never have the file as it was at that close.
void FileSystem::when_close_is_settled(uint64_t inode, const Action& action, Deadline since) {
  const auto found = files_.find(inode);
  bool may_be_closed = false;
  if (found != files_.end() && found->second->close_watch.running()) {
    const auto& handles = found->second->handles;
    may_be_closed = std::ranges::any_of(handles, &Handle::has_changed_file) &&
                    std::ranges::all_of(handles, [](const Handle* each) {
                      return !each->has_changed_file || each->was_flushed;
                    });
  }
  if (may_be_closed && Clock::now() - since < kLongestReopenWait) {
    after(kReopenPause, [=, this] { when_close_is_settled(inode, action, since); });
  } else {
    action();
  }
}

void FileSystem::flush(uint64_t handle, uint64_t lock_owner, pid_t thread, Callback<void> done) {
  const auto found = find(handle);
  if (!found) {
    done(found.error());
    return;
  }
  const SharedHandle& closing = *found;
  const auto outcome = std::make_shared<Result<void>>();
  closing->was_flushed = true;
  if (closing->has_written && thread == closing->opener) {
    closing->file->queue.expect_no_rest();
  }
  if (closing->has_changed_file) {
    if (drains() && closing->has_written) {
      const pid_t process = process_of_threads(thread, closing->opener);
      closing->closer = process == 0 ? closing->closer : process;
    }
    flush_as_close(closing, [outcome](const Result<void>& flushed) { *outcome = flushed; });
  }
  Action finish = [this, closing, thread, outcome, done = std::move(done)] {
    doubt_locks(*closing, thread, [outcome, done] { done(*outcome); });
  };
  const Locker::Name locker(false, lock_owner);
  if (closing->file->lockers.contains(locker)) {
    unlock(closing->file, locker);
  } else if (!closing->has_changed_file) {
    finish();
    return;
  }
  closing->file->queue.flush(WriteQueue::Mark::none,
                             [finish = std::move(finish)](const auto&) { finish(); });
}

void FileSystem::flush_as_close(const SharedHandle& handle, Callback<void> done) {
  const bool is_close = drains() && handle->soundness();
  OpenFile& file = *handle->file;
  if (is_close) {
    file.close_watch.cancel();
    ++file.closes;
  }
  file.queue.flush(is_close ? WriteQueue::Mark::close : WriteQueue::Mark::none,
                   [this, handle, is_close, close = file.closes,
                    done = std::move(done)](const Result<void>& flushed) {
                     if (is_close && close == handle->file->closes) {
                       handle->file->close_watch.start(kTimeToLook,
                                                       [this, open = std::weak_ptr(handle->file)] {
                                                         judge_close(open.lock());
                                                       });
                     }
                     done(flushed ? handle->soundness() : flushed);
                   });
}

// The kernel keeps a release back until the handle's read-ahead is answered, and there is room for
// another request in the background. The watch must not outlive the file.
void FileSystem::watch_for_release(const OpenFile& file, Timer& watch, const Action& if_none,
                                   Deadline flushed) {
  watch.start(kTimeToRelease, [this, &file, &watch, if_none, flushed] {
    const bool may_be_held_up = (!file.reads.empty() && *file.reads.begin() <= flushed) ||
                                background_requests_ >= kMaxBackgroundRequests;
    may_be_held_up ? watch_for_release(file, watch, if_none, flushed) : if_none();
  });
}

void FileSystem::judge_close(const SharedFile& file) {
  std::vector<Changer> writers;
  for (const Handle* handle : file->handles) {
    if (handle->has_changed_file) {
      writers.push_back(
          {handle->closer == 0 ? handle->opener : handle->closer, handle->closer != 0});
    }
  }
  if (writers.empty()) {
    return;
  }
  watch_for_release(*file, file->close_watch,
                    [this, open = std::weak_ptr(file)] { part(open.lock(), Parting::still_open); });
  onlooker_.submit<std::optional<Parting>>(
      [writers, inode = file->inode.number] { return Result(judge(writers, inode)); },
      [this, file, close = file->closes](const auto& verdict) {
        if (*verdict && close == file->closes && file->close_watch.running()) {
          file->close_watch.cancel();
          part(file, verdict->value_or(Parting::still_open));
        }
      });
}

void FileSystem::part(const SharedFile& file, Parting parting) {
  bool is_changing = false;
  for (const Handle* handle : file->handles) {
    is_changing |= handle->has_changed_file;
    if (handle->has_changed_file && (handle->closer == 0 || !handle->soundness())) {
      parting = Parting::still_open;
    }
  }
  for (Handle* handle : file->handles) {
    handle->has_changed_file &= parting != Parting::closed;
  }
  if (is_changing) {
    call_in_turn(
        file, kClose, {.inode = file->inode.number, .parting = parting}, [](const auto&) {},
        kEndlessPatience);
  }
}

void FileSystem::release(uint64_t handle) {
  const auto released = handles_.extract(handle);
  if (!released) {
    return;
  }
  const SharedHandle& gone = released.mapped();
  const SharedFile& file = gone->file;
  file->handles.erase(gone.get());
  release_locks(*gone);
  const bool is_last_writer =
      gone->has_changed_file && std::ranges::none_of(file->handles, &Handle::has_changed_file);
  file->queue.in_turn([this, gone, is_last_writer](const Action& next) {
    const uint64_t inode = gone->file->inode.number;
    if (std::ranges::none_of(gone->file->handles, [](const Handle* each) {
          return (each->flags & O_ACCMODE) == O_RDWR;
        })) {
      gone->file->pages.reset();
    }
    const auto let_go = [this, inode, next](const auto&) {
      link_.let_go(inode);
      next();
    };
    if (is_last_writer && drains()) {
      link_.call(
          kClose,
          {.inode = inode, .parting = gone->soundness() ? Parting::closed : Parting::abandoned},
          let_go, {.fence = gone->file->fence, .patience = kEndlessPatience});
    } else {
      let_go(0);
    }
  });
  if (file->handles.empty()) {
    file->reader.forget();
    forget_later(file);
  }
}

}  // namespace stokefs::scratch
