#include "client/volume/file_system.h"

#include <fcntl.h>

#include <algorithm>

#include "core/log.h"
#include "core/memory.h"
#include "core/process.h"
#include "core/text.h"

namespace stokefs::scratch {
namespace {

constexpr Duration kFreshFor = 500ms;
constexpr Duration kPauseForTwins = 2ms;
constexpr Duration kLongestWaitForTwins = 1s;
constexpr size_t kRememberedVersions = 16384;

bool is_fresh(const OpenFile& file) {
  return Clock::now() - file.learned < kFreshFor;
}

Error lost_lock_error() {
  return fail(Errc::lapsed, "a lock was lost as the mount's lease lapsed");
}

bool may_map(int flags) {
  return (flags & O_ACCMODE) == O_RDWR;
}

}  // namespace

FileSystem::FileSystem(VolumeLink& link, uint64_t memory_bytes, DropPages drop_pages,
                       LockHolderTable* lock_holders)
    : link_(link),
      outbox_(link, memory_bytes / 2),
      read_pool_(link.clients().stores(), memory_bytes / 3),
      page_pool_(outbox_, memory_bytes / 6, std::move(drop_pages)),
      compactor_(outbox_),
      files_(link.clients().loop(), lock_holders),
      locks_(link, files_),
      closes_(link, files_),
      timers_(link.clients().loop()) {
  link.hooks.on_lapse = [this](bool has_ended) {
    if (has_ended) {
      files_.fence_all();
    }
  };
  link.hooks.locked = std::bind_front(&FileTable::locked, &files_);
  link.hooks.on_rejoin = std::bind_front(&FileTable::lose_locks_of, &files_);
  link.hooks.is_barred = std::bind_front(&LockHolders::bars, &files_.lock_holders);
  link.hooks.mappable = [this] {
    std::vector<uint64_t> inodes;
    for (const auto& [number, file] : files_.all()) {
      if (file->pages && file->pages->needs_base()) {
        inodes.push_back(number);
      }
    }
    return inodes;
  };
  link.hooks.on_overtaken = [this](uint64_t inode) {
    if (const SharedFile file = files_.find_file(inode); file && file->pages) {
      file->pages->share();
    }
  };
}

FileSystem::~FileSystem() {
  link_.hooks = {.on_new_session = std::move(link_.hooks.on_new_session)};
}

void FileSystem::start_compacting() {
  link_.hooks.on_compactions = [this] { compactor_.start(); };
}

Result<SharedHandle> FileSystem::find_for_reading(uint64_t handle) const {
  return has_lost_lock(handle) ? lost_lock_error() : files_.find_handle(handle);
}

Result<SharedHandle> FileSystem::find_for_change(uint64_t handle) {
  SharedHandle found = TRY(files_.find_handle(handle));
  opened_versions_.erase(found->file->inode.number);  // The kernel's pages may never be stored.
  TRY(found->soundness());
  if (*found->file->fence) {
    return lost_lock_error();
  }
  found->has_changed_file = found->file->has_unsynced_changes = true;
  found->closer = 0;
  return found;
}

Callback<InodeData> FileSystem::as_shown(Callback<InodeData> done) {
  return lifetime_.guard([this, done = std::move(done)](const Result<InodeData>& inode) {
    const SharedFile file = inode ? files_.find_file(inode->number) : nullptr;
    if (!file) {
      done(inode);
      return;
    }
    file->learn(*inode);
    done(file->shown());
  });
}

void FileSystem::refresh(const SharedFile& file, Callback<InodeData> done) {
  if (is_fresh(*file)) {
    done(file->shown());
    return;
  }
  link_.call(kStat, {.inode = file->inode.number},
             lifetime_.guard([file, done = std::move(done)](const Result<InodeData>& inode) {
               file->learn(inode ? *inode : InodeData());
               done(inode ? Result(file->shown()) : inode);
             }));
}

void FileSystem::stat_for_reading(uint64_t handle, Callback<InodeData> done) {
  const auto found = find_for_reading(handle);
  if (found) {
    refresh((*found)->file, std::move(done));
  } else {
    done(found.error());
  }
}

void FileSystem::set(SetRequestData request, std::optional<uint64_t> handle,
                     Callback<InodeData> done, std::optional<pid_t> thread) {
  request.is_by_handle = handle && request.size;
  if (request.is_by_handle) {
    const auto found = find_for_change(handle.value_or(0));
    if (found) {
      (*found)->file->call_in_turn(kSet, request, as_shown(std::move(done)), {.changer = thread});
    } else {
      done(found.error());
    }
  } else if (const SharedFile file = files_.find_file(request.inode)) {
    file->call_in_turn(kSet, request, as_shown(std::move(done)), {.changer = thread});
  } else {
    link_.call(kSet, request, as_shown(std::move(done)), {.changer = thread});
  }
}

void FileSystem::open(OpenRequestData request, const Opener& opener, Callback<Opened> done) {
  if ((request.inode & kLockOnlyBit) != 0) {
    done(adopt(InodeData{.number = request.inode, .changed = 1}, opener, false));
    return;
  }
  const bool changes = request.truncates || (opener.flags & O_ACCMODE) != O_RDONLY;
  const Terms terms{.changer = changes ? std::optional(opener.thread) : std::nullopt};
  Action ask = [this, request, opener, terms, done = std::move(done)]() mutable {
    const SharedFile file = files_.find_file(request.inode);
    // The last handle may be released before the reply comes. The service keeps the base that it
    // had, so a stand-in keeps the twins of the pages that are newer.
    std::optional<uint64_t> cached;
    uint64_t stand_in = 0;
    if (file && file->pages && may_map(opener.flags)) {
      cached = file->pages->coherent_version();
      link_.hold(request.inode);
      stand_in = files_.add(
          {.file = file, .flags = opener.flags, .opener = opener.thread, .is_stand_in = true});
    }
    if (may_map(opener.flags)) {
      request.mapping = cached ? Mapping::again : Mapping::first;
    }
    auto take = lifetime_.guard([this, opener, truncates = request.truncates, cached, stand_in,
                                 done = std::move(done)](const Result<InodeData>& inode) {
      const Result<Opened> opened = adopt(inode, opener, truncates, cached);
      release(stand_in);
      done(opened);
    });
    if (file && request.truncates) {
      file->call_in_turn(kOpen, request, std::move(take), terms);
    } else {
      link_.call(kOpen, request, std::move(take), terms);
    }
  };
  if (changes) {
    closes_.when_settled(request.inode, ask);
  } else {
    ask();
  }
}

void FileSystem::reopen(uint64_t handle, uint64_t inode, const Callback<void>& done) {
  reopening_.insert(handle);
  open({.inode = inode}, {.flags = O_RDONLY}, [=, this](const Result<Opened>& opened) {
    if (!opened) {
      done(opened.error());
      return;
    }
    opened_versions_.erase(inode);  // The kernel may have pages of writes that were lost.
    if (reopening_.erase(handle) > 0) {
      files_.renumber(opened->handle, handle);
    } else {
      release(opened->handle);
    }
    done({});
  });
}

void FileSystem::create(MakeRequestData request, const Opener& opener, Callback<Opened> done) {
  request.mapping = may_map(opener.flags) ? Mapping::again : Mapping::never;
  // An exclusive creation may stand for a lock. Any other shares the sync of its first commit.
  const bool syncs_later = request.may_exist;
  link_.call(kMake, request,
             lifetime_.guard([this, opener, syncs_later,
                              done = std::move(done)](const Result<InodeData>& inode) {
               const Result<Opened> opened = adopt(inode, opener, true);
               if (opened && syncs_later) {
                 files_.find_file(inode->number)->queue.owe_sync();
               }
               done(opened);
             }),
             {.thread = static_cast<uint32_t>(opener.thread),
              .syncs = syncs_later ? Syncing::not_a_new_file : Syncing::its_changes,
              .changer = opener.thread});
}

Result<FileSystem::Opened> FileSystem::adopt(const Result<InodeData>& inode, const Opener& opener,
                                             bool has_changed_file,
                                             std::optional<uint64_t> cached_version) {
  if (!inode) {
    return inode.error();
  }
  SharedFile file = files_.find_file(inode->number);
  if (!file) {
    file = std::make_shared<OpenFile>(outbox_, read_pool_, *inode);
  }
  file->learn(*inode);
  file->has_unsynced_changes |= has_changed_file;
  if (may_map(opener.flags) && !file->pages) {
    const MappedPages::Cache fresh{inode->number, cached_version.value_or(file->inode.version)};
    file->pages = std::make_shared<MappedPages>(
        page_pool_, inode->number, opener.cache.value_or(fresh),
        [open = std::weak_ptr(file)](Action action) {
          if (const SharedFile still = open.lock()) {
            still->queue.in_turn([action = std::move(action)](const Action& next) {
              action();
              next();
            });
          }
        });
    file->pages->learn(file->inode.version, foreign_version_of(file->inode, link_.session()));
  }
  link_.hold(inode->number);
  Opened opened{.inode = file->shown(),
                .handle = files_.add({.file = file,
                                      .flags = opener.flags,
                                      .opener = opener.thread,
                                      .losses_before = file->losses,
                                      .has_changed_file = has_changed_file})};

  const uint64_t* version = opened_versions_.use(inode->number);
  opened.is_unchanged = version != nullptr && *version == file->inode.version && file->losses == 0;
  if (!file->queue.has_writes()) {
    opened_versions_.put(inode->number, file->inode.version);
  }
  if (opened_versions_.size() > kRememberedVersions) {
    opened_versions_.erase_oldest();
  }
  return opened;
}

void FileSystem::read(uint64_t handle, uint64_t offset, uint64_t length, bool is_cached,
                      Callback<std::vector<Buffer>> done) {
  const auto found = find_for_reading(handle);
  if (!found) {
    done(found.error());
    return;
  }
  ++files_.background_requests;
  done = lifetime_.guard([this, file = (*found)->file,
                          under_way = (*found)->file->reads.insert(Clock::now()), offset, is_cached,
                          reply = std::move(done)](Result<std::vector<Buffer>> parts) {
    --files_.background_requests;
    file->reads.erase(under_way);
    if (parts && is_cached && file->pages) {
      file->pages->note_read(offset, *parts);
    }
    if (!parts) {
      report_failed_read(*file, parts.error());
    }
    reply(std::move(parts));
  });
  const SharedFile& file = (*found)->file;
  const Callback<void> read_committed = [file, offset, length,
                                         done = std::move(done)](const Result<void>& ready) {
    if (ready) {
      file->reader.read(offset, length, file->inode.size, done);
    } else {
      done(ready.error());
    }
  };
  const auto read_current = [file, offset, length, read_committed](const Result<InodeData>& shown) {
    const uint64_t end = offset + length;
    if (shown &&
        (file->queue.overlaps(offset, end) || std::min(end, shown->size) > file->inode.size)) {
      file->queue.flush(WriteQueue::Mark::none, read_committed);
    } else {
      read_committed(shown ? Result<void>() : shown.error());
    }
  };
  if (is_cached && file->pages && file->pages->is_shared()) {
    when_twins_have_room([this, file, read_current] { refresh(file, read_current); });
  } else {
    refresh(file, read_current);
  }
}

// The wait has a limit, since dropping pages may need what the kernel holds for this very read.
void FileSystem::when_twins_have_room(const Action& action, Deadline since) {
  if (page_pool_.is_full() && Clock::now() - since < kLongestWaitForTwins) {
    timers_.after(kPauseForTwins, [=, this] { when_twins_have_room(action, since); });
  } else {
    action();
  }
}

void FileSystem::write(uint64_t handle, Write write, Callback<void> done) {
  if (write.thread && files_.lock_holders.bars(*write.thread)) {
    done(lost_lock_error());
    return;
  }
  const auto found = find_for_change(handle);
  if (!found) {
    done(found.error());
    return;
  }
  if (write.syncs) {
    done = lifetime_.guard([this, handle, reply = std::move(done)](const Result<void>& accepted) {
      if (accepted) {
        sync(handle, reply);
      } else {
        reply(accepted);
      }
    });
  }
  accept(*found, write, std::move(done));
}

void FileSystem::accept(const SharedHandle& writer, Write write, Callback<void> done) {
  OpenFile& file = *writer->file;
  WriteQueue::Write queued{.offset = write.offset, .bytes = write.bytes};
  writer->has_written = true;
  bytes_written_ += write.bytes.size();
  if (!write.is_from_mapping) {
    writer->last_writer = write.thread.value_or(0);
    file.note_cached(write.offset, write.bytes);
    queued.appends = write.appends;
    queued.may_go_on = write.may_go_on;
    queued.offset = write.appends ? file.shown().size : write.offset;
    file.queue.write(queued, std::move(done));
    return;
  }
  queued.pages = file.pages;
  ++files_.background_requests;
  done = lifetime_.guard([this, reply = std::move(done)](const Result<void>& outcome) {
    --files_.background_requests;
    reply(outcome);
  });
  if (!writer->was_flushed || (file.pages && write.bytes.size() <= kernel_page_bytes() &&
                               file.pages->is_dropping(write.offset))) {
    file.queue.write(queued, std::move(done));
    return;
  }
  // Its descriptor may be closed, and then nothing else would wait for this.
  const auto written = std::make_shared<Result<void>>();
  file.queue.write(queued, [written](const Result<void>& outcome) { *written = outcome; });
  closes_.flush(writer, [written, done = std::move(done)](const Result<void>& flushed) {
    done(flushed ? *written : flushed);
  });
}

void FileSystem::punch(uint64_t handle, PunchRequestData request, Callback<void> done,
                       std::optional<pid_t> thread) {
  const auto found = find_for_change(handle);
  if (!found) {
    done(found.error());
    return;
  }
  const Callback<void> finish = [file = (*found)->file, request,
                                 done = std::move(done)](const Result<void>& punched) {
    if (punched && request.zeroes) {
      file->note_hole(request.offset, request.length);
    }
    done(punched);
  };
  (*found)->file->call_in_turn(kPunch, request, outcome_to(finish), {.changer = thread});
}

void FileSystem::sync(uint64_t handle, Callback<void> done) {
  const auto found = files_.find_handle(handle);
  if (!found) {
    done(found.error());
    return;
  }
  OpenFile& file = *(*found)->file;
  file.queue.expect_no_rest();  // The kernel lets no fsync in between.
  if (file.is_new()) {
    file.queue.owe_sync();
  }
  const bool counts_for_drain = closes_.drains() && (*found)->soundness() && !*file.fence &&
                                std::exchange(file.has_unsynced_changes, false);
  file.queue.flush(
      counts_for_drain ? WriteQueue::Mark::sync : WriteQueue::Mark::none,
      [syncer = *found, counts_for_drain, done = std::move(done)](const Result<void>& flushed) {
        syncer->file->has_unsynced_changes |= counts_for_drain && !flushed;
        done(flushed ? syncer->soundness() : flushed);
      });
}

void FileSystem::flush(uint64_t handle, uint64_t lock_owner, pid_t thread, Callback<void> done) {
  const auto found = files_.find_handle(handle);
  if (!found) {
    files_.lock_holders.remove(handle, lock_owner);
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
    if (closes_.drains() && closing->has_written) {
      const pid_t process = process_of_threads(thread, closing->opener);
      closing->closer = process == 0 ? closing->closer : process;
    }
    closes_.flush(closing, [outcome](const Result<void>& flushed) { *outcome = flushed; });
  }
  Action finish = lifetime_.guard([this, closing, thread, outcome, done = std::move(done)] {
    locks_.doubt_locks(*closing, thread, [outcome, done] { done(*outcome); });
  });
  const Locker::Name locker(false, lock_owner);
  if (closing->file->lockers.contains(locker)) {
    locks_.unlock(closing->file, locker);
  } else if (!closing->has_changed_file) {
    finish();
    return;
  }
  closing->file->queue.flush(WriteQueue::Mark::none,
                             [finish = std::move(finish)](const auto&) { finish(); });
}

void FileSystem::release(uint64_t handle) {
  reopening_.erase(handle);
  files_.lock_holders.remove_all(handle);
  const SharedHandle gone = files_.remove(handle);
  if (!gone) {
    return;
  }
  const SharedFile& file = gone->file;
  locks_.release_locks(*gone);
  const bool is_last_writer =
      gone->has_changed_file && std::ranges::none_of(file->handles, &Handle::has_changed_file);
  file->queue.in_turn(lifetime_.guard([this, gone, is_last_writer](const Action& next) {
    const uint64_t inode = gone->file->inode.number;
    if (std::ranges::none_of(gone->file->handles, [](const Handle* each) {
          return (each->flags & O_ACCMODE) == O_RDWR;
        })) {
      gone->file->pages.reset();
    }
    const Callback<void> let_go = lifetime_.guard([this, inode, next](const Result<void>&) {
      link_.let_go(inode);
      next();
    });
    if (is_last_writer && closes_.drains()) {
      link_.call(
          kClose,
          {.inode = inode, .parting = gone->soundness() ? Parting::closed : Parting::abandoned},
          outcome_to(let_go), {.fence = gone->file->fence, .patience = kEndlessPatience});
    } else {
      let_go({});
    }
  }));
  files_.forget_if_unused(file);
}

void FileSystem::after_writes(uint64_t inode, const Action& action) {
  const SharedFile file = files_.find_file(inode);
  if (!file || !file->queue.has_writes()) {
    action();
    return;
  }
  file->queue.flush(WriteQueue::Mark::none, [action](const auto&) { action(); });
}

void FileSystem::report_failed_read(OpenFile& file, const Error& error) {
  if (error.code == Errc::stale || std::exchange(file.has_failed_read, true)) {
    return;
  }
  const uint64_t inode = file.inode.number;
  link_.call(kGetPath, {.inode = inode}, [inode, error](const Result<TextData>& path) {
    log::error("cannot read {}: {}", path ? quote(path->text) : fmt::format("inode {}", inode),
               error.message);
  });
}

void FileSystem::sync_names(Callback<void> done) {
  // Their commits tell if a power cut has already undone them.
  std::vector<SharedFile> new_files;
  for (const auto& [number, file] : files_.all()) {
    if (file->is_new()) {
      file->queue.owe_sync();
      new_files.push_back(file);
    }
  }
  flush_files(new_files,
              lifetime_.guard([this, done = std::move(done)](const Result<void>& flushed) {
                if (flushed) {
                  link_.call(kDescribe, {}, outcome_to(done), {.syncs = Syncing::everything});
                } else {
                  done(flushed);
                }
              }));
}

}  // namespace stokefs::scratch
