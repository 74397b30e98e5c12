#include "fs/scratch/file_system.h"

#include <algorithm>

namespace stokefs::scratch {
namespace {

constexpr Duration kFreshFor = 500ms;
constexpr size_t kRememberedVersions = 16384;

bool is_fresh(const OpenFile& file) {
  return Clock::now() - file.learned < kFreshFor;
}

}  // namespace

FileSystem::FileSystem(VolumeLink& link, uint64_t memory_bytes)
    : link_(link),
      outbox_(link, memory_bytes / 2),
      read_budget_{.bytes = memory_bytes / 3},
      chores_(outbox_),
      onlooker_(link.cluster().loop(), 1) {
  link.hooks.on_lapse = [this] { files_.clear(); };
}

void FileSystem::do_chores() {
  link_.hooks.on_chores = [this] { chores_.start(); };
}

Result<FileSystem::SharedHandle> FileSystem::find(uint64_t handle) const {
  const auto found = handles_.find(handle);
  if (found == handles_.end()) {
    return fail(Errc::io, "the file was opened before the mount's worker died");
  }
  return found->second;
}

Result<FileSystem::SharedHandle> FileSystem::find_for_change(uint64_t handle) {
  SharedHandle found = TRY(find(handle));
  opened_versions_.erase(found->file->inode.number);  // The kernel's pages may never be stored.
  TRY(found->soundness());
  if (found->file->session != link_.session()) {
    return fail(Errc::lapsed, "the file was opened before the mount's lease lapsed");
  }
  found->has_changed_file = true;
  found->closer = 0;
  return found;
}

Callback<InodeData> FileSystem::as_shown(Callback<InodeData> done) {
  return [this, done = std::move(done)](const Result<InodeData>& inode) {
    const auto file = inode ? files_.find(inode->number) : files_.end();
    if (file == files_.end()) {
      done(inode);
      return;
    }
    file->second->learn(*inode);
    done(file->second->shown());
  };
}

void FileSystem::refresh(const SharedFile& file, Callback<InodeData> done) {
  if (is_fresh(*file)) {
    done(file->shown());
    return;
  }
  link_.call(kStat, {.inode = file->inode.number},
             [file, done = std::move(done)](const Result<InodeData>& inode) {
               file->learn(inode ? *inode : InodeData());
               done(inode ? Result(file->shown()) : inode);
             });
}

void FileSystem::stat_for_reading(uint64_t handle, Callback<InodeData> done) {
  const auto found = find(handle);
  found ? refresh((*found)->file, std::move(done)) : done(found.error());
}

void FileSystem::set(SetRequestData request, std::optional<uint64_t> handle,
                     Callback<InodeData> done) {
  request.is_by_handle = handle && request.size;
  if (request.is_by_handle) {
    const auto found = find_for_change(handle.value_or(0));
    found ? call_in_turn((*found)->file, kSet, request, as_shown(std::move(done)))
          : done(found.error());
  } else if (const auto file = files_.find(request.inode); file != files_.end()) {
    call_in_turn(SharedFile(file->second), kSet, request, as_shown(std::move(done)));
  } else {
    link_.call(kSet, request, as_shown(std::move(done)));
  }
}

void FileSystem::open(const OpenRequestData& request, const Opener& opener, Callback<Opened> done) {
  auto take = [this, opener, truncates = request.truncates, done = std::move(done)](
                  const Result<InodeData>& inode) { done(adopt(inode, opener, truncates)); };
  if (const auto file = files_.find(request.inode); file != files_.end() && request.truncates) {
    call_in_turn(SharedFile(file->second), kOpen, request, std::move(take));
  } else {
    link_.call(kOpen, request, std::move(take));
  }
}

void FileSystem::create(const MakeRequestData& request, const Opener& opener,
                        Callback<Opened> done) {
  // An exclusive creation may stand for a lock. Any other shares the sync of its first commit.
  const bool syncs_later = request.may_exist;
  link_.call(kMake, request,
             [this, opener, syncs_later, done = std::move(done)](const Result<InodeData>& inode) {
               const Result<Opened> opened = adopt(inode, opener, true);
               if (opened && syncs_later) {
                 files_.at(inode->number)->queue.owe_sync();
               }
               done(opened);
             },
             {.thread = static_cast<uint32_t>(opener.thread),
              .syncs = syncs_later ? Syncing::not_a_new_file : Syncing::its_changes});
}

Result<FileSystem::Opened> FileSystem::adopt(const Result<InodeData>& inode, const Opener& opener,
                                             bool has_changed_file) {
  if (!inode || link_.session().empty()) {
    return inode ? fail(Errc::lapsed, "the mount's lease has lapsed") : inode.error();
  }
  SharedFile& file = files_[inode->number];
  if (!file) {
    file = std::make_shared<OpenFile>(outbox_, read_budget_, *inode);
  }
  file->learn(*inode);
  link_.hold(inode->number);
  Opened opened{.inode = file->shown(), .handle = ++last_handle_};
  const SharedHandle& handle = handles_[opened.handle] =
      std::make_shared<Handle>(Handle{.file = file,
                                      .flags = opener.flags,
                                      .opener = opener.thread,
                                      .losses_before = file->losses,
                                      .has_changed_file = has_changed_file});
  file->handles.insert(handle.get());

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

void FileSystem::read(uint64_t handle, uint64_t offset, uint64_t length,
                      Callback<std::vector<Buffer>> done) {
  const auto found = find(handle);
  if (!found) {
    done(found.error());
    return;
  }
  ++background_requests_;
  done = [this, file = (*found)->file, under_way = (*found)->file->reads.insert(Clock::now()),
          reply = std::move(done)](Result<std::vector<Buffer>> parts) {
    --background_requests_;
    file->reads.erase(under_way);
    reply(std::move(parts));
  };
  const Callback<void> read_committed = [reader = *found, offset, length,
                                         done = std::move(done)](const Result<void>& ready) {
    OpenFile& file = *reader->file;
    ready ? file.windows.read(reader->stream, offset, length, file.inode.size, done)
          : done(ready.error());
  };
  refresh((*found)->file,
          [file = (*found)->file, offset, length, read_committed](const Result<InodeData>& shown) {
            const uint64_t end = offset + length;
            if (shown && (file->queue.overlaps(offset, end) ||
                          std::min(end, shown->size) > file->inode.size)) {
              file->queue.flush(false, read_committed);
            } else {
              read_committed(shown ? Result<void>() : shown.error());
            }
          });
}

void FileSystem::write(uint64_t handle, Write write, Callback<void> done) {
  const auto found = find_for_change(handle);
  if (!found) {
    done(found.error());
    return;
  }
  // The kernel does not ask where the file ends, so it misses what another node has appended.
  OpenFile& file = *(*found)->file;
  if (!write.appends || write.is_from_mapping || (file.queue.has_writes() && is_fresh(file))) {
    accept(*found, write, std::move(done));
    return;
  }
  file.learned = {};
  refresh((*found)->file, [this, writer = *found, copy = std::string(text_of(write.bytes)),
                           done = std::move(done)](const Result<InodeData>& shown) {
    const Result<void> sound = shown ? writer->soundness() : shown.error();
    sound ? accept(writer, {.bytes = bytes_of(copy), .appends = true}, done) : done(sound);
  });
}

void FileSystem::accept(const SharedHandle& writer, Write write, Callback<void> done) {
  auto& [offset, bytes, appends, is_from_mapping] = write;
  if (appends && !is_from_mapping) {
    offset = writer->file->shown().size;
  }
  writer->has_written = true;
  bytes_written_ += bytes.size();
  if (is_from_mapping) {
    ++background_requests_;
    done = [this, reply = std::move(done)](const Result<void>& outcome) {
      --background_requests_;
      reply(outcome);
    };
  }
  if (!is_from_mapping || !writer->was_flushed) {
    writer->file->queue.write(offset, bytes, std::move(done));
    return;
  }
  // Its descriptor may be closed, and then nothing else would wait for this.
  const auto written = std::make_shared<Result<void>>();
  writer->file->queue.write(offset, bytes,
                            [written](const Result<void>& outcome) { *written = outcome; });
  flush_as_close(writer, [written, done = std::move(done)](const Result<void>& flushed) {
    done(flushed ? *written : flushed);
  });
}

void FileSystem::punch(uint64_t handle, PunchRequestData request, Callback<void> done) {
  const auto found = find_for_change(handle);
  found ? call_in_turn((*found)->file, kPunch, request, outcome_to(std::move(done)))
        : done(found.error());
}

void FileSystem::sync(uint64_t handle, Callback<void> done) {
  const auto found = find(handle);
  if (!found) {
    done(found.error());
    return;
  }
  if ((*found)->file->is_new()) {
    (*found)->file->queue.owe_sync();
  }
  (*found)->file->queue.flush(
      false, [syncer = *found, done = std::move(done)](const Result<void>& flushed) {
        done(flushed ? syncer->soundness() : flushed);
      });
}

void FileSystem::sync_names(Callback<void> done) {
  struct Joint {
    size_t unfinished = 1;
    Result<void> outcome;
  };
  const auto joint = std::make_shared<Joint>();
  const Callback<void> finish = [joint, done = std::move(done)](const Result<void>& synced) {
    joint->outcome = joint->outcome ? synced : joint->outcome;
    if (--joint->unfinished == 0) {
      done(joint->outcome);
    }
  };
  // Their commits tell if a power cut has already undone them.
  for (const auto& [number, file] : files_) {
    if (file->is_new()) {
      ++joint->unfinished;
      file->queue.owe_sync();
      file->queue.flush(false, finish);
    }
  }
  link_.call(kDescribe, {}, outcome_to(finish), {.syncs = Syncing::everything});
}

// The queue is in the middle of a call as it becomes empty, so the file goes a moment later.
void FileSystem::forget_later(const SharedFile& file) {
  file->queue.in_turn([this, file](const Action& next) {
    link_.cluster().loop().post([this, file] {
      const auto known = files_.find(file->inode.number);
      if (file->handles.empty() && !file->queue.is_empty()) {
        forget_later(file);
      } else if (file->handles.empty() && known != files_.end() && known->second == file) {
        files_.erase(known);
      }
    });
    next();
  });
}

void FileSystem::flush_all() {
  for (const auto& [number, handle] : handles_) {
    handle->file->queue.flush(false, [](const auto&) {});
  }
}

bool FileSystem::is_idle() const {
  return std::ranges::all_of(files_,
                             [](const auto& each) { return each.second->queue.is_empty(); });
}

}  // namespace stokefs::scratch
