#include "fs/overlay/upper_files.h"

#include <fcntl.h>
#include <unistd.h>
#include "fs/volume/attributes.h"

namespace stokefs::overlay {
namespace {

// Each renewal of the session lists them.
constexpr size_t kMaxHandles = 4096;
constexpr Duration kSweepInterval = 15s;

// Not O_RDWR, for which the file system would follow the file's pages.
scratch::FileSystem::Opener opener(pid_t thread) {
  return {.flags = O_WRONLY, .thread = thread};
}

}  // namespace

Found found_of(uint64_t node, const InodeData& inode) {
  Found found{.attributes = scratch::attributes_of(inode)};
  found.attributes.st_ino = node;
  found.attributes.st_blksize = kMaxFuseWriteBytes;  // Each write waits for the stores.
  return found;
}

void UpperFiles::stat(const scratch::PlaceData& place, const Callback<InodeData>& done) {
  link_.call(scratch::kStat, place, files_.as_shown(done));
}

// The kernel lets nobody read what a write adds until that is answered, so its size waits as long.
void UpperFiles::show(uint64_t node, const InodeData& inode, uint64_t parent,
                      const Callback<Found>& done) {
  if (!S_ISREG(inode.mode)) {
    done(found_of(node, inode));
    return;
  }
  if (parent != 0) {
    ++known_[node].lookups;
    known_[node].parent = parent;
  }
  if (const auto write = writing_.find(node); write != writing_.end()) {
    write->second->emplace_back([=, this] { show_with_right_pages(node, inode, done); });
  } else {
    show_with_right_pages(node, inode, done);
  }
}

// A file that is mapped for writing stays as this node has it, unless its pages are followed.
void UpperFiles::show_with_right_pages(uint64_t node, const InodeData& inode,
                                       const Callback<Found>& done) {
  Known& known = known_[node];
  if (known.after_refresh) {
    known.after_refresh->emplace_back([=, this] { show_with_right_pages(node, inode, done); });
    return;
  }
  note_version(node, inode);
  const bool has_grown = inode.size > std::exchange(known.size, inode.size);
  const uint64_t version = foreign_version_of(inode, link_.session());
  if (known.foreign_version >= version && !known.has_refused_write) {
    done(found_of(node, inode));
    return;
  }
  const auto waiters = known.after_refresh = std::make_shared<std::vector<Action>>();
  const Callback<bool> finish = [=, this](const Result<bool>& has_dropped) {
    if (const auto still = known_.find(node);
        still != known_.end() && still->second.after_refresh == waiters) {
      still->second.after_refresh = nullptr;
      if (has_dropped && *has_dropped) {
        still->second.foreign_version = version;
        still->second.has_refused_write = false;
      }
    }
    done(has_dropped ? Result(found_of(node, inode)) : has_dropped.error());
    for (const Action& waiter : *waiters) {
      waiter();
    }
  };
  const bool may_be_in_use = known.foreign_version || !is_upper(node);
  kernel_.drop_pages(node, may_be_in_use && !mappings_.follows(node), finish,
                     may_be_in_use && has_grown ? std::optional(inode.size) : std::nullopt);
}

uint64_t UpperFiles::cached_version_of(uint64_t node) const {
  const auto known = known_.find(node);
  return known == known_.end()
             ? 0
             : std::max(known->second.foreign_version.value_or(0), known->second.right_until);
}

// This mount's own writes have gone through the kernel's pages, also those of its last worker.
void UpperFiles::note_version(uint64_t node, const InodeData& inode) {
  const uint64_t cached = cached_version_of(node);
  if (foreign_version_of(inode, link_.session()) <= cached ||
      foreign_version_of(inode, predecessor_) == 0) {
    known_[node].right_until = std::max(cached, inode.version);
  }
}

void UpperFiles::with_followed_handle(const File& file, const Callback<uint64_t>& done) {
  mappings_.follow(file.node, file.inode, cached_version_of(file.node),
                   then(done, [=, this] { with_handle(file, done); }));
}

// Another node may have written since the kernel's lookup, and that must not go unseen.
void UpperFiles::prepare_for_mapping(const File& file, const Callback<void>& done) {
  with_followed_handle(file, then(done, [=, this](uint64_t) {
                         stat({.inode = file.inode}, then(done, [=, this](const InodeData& inode) {
                                show(file.node, inode, 0, scratch::outcome_to(done));
                              }));
                       }));
}

void UpperFiles::forget(uint64_t node, uint64_t lookups) {
  const auto known = known_.find(node);
  if (known != known_.end() && known->second.lookups > lookups) {
    known->second.lookups -= lookups;
  } else {
    close(node);
  }
}

uint64_t UpperFiles::parent_of(uint64_t node) const {
  const auto known = known_.find(node);
  return known == known_.end() ? 0 : known->second.parent;
}

void UpperFiles::close(uint64_t node) {
  if (const auto known = known_.extract(node)) {
    files_.release(known.mapped().kept_handle.value_or(0));
  }
  close_handle(node);
}

void UpperFiles::close_handle(uint64_t node) {
  if (const uint64_t* handle = handles_.use(node)) {
    files_.release(*handle);
    handles_.erase(node);
  }
}

// A handle keeps a file's space after another node has deleted it.
void UpperFiles::close_unused_later() {
  if (sweep_.running() || handles_.empty()) {
    return;
  }
  sweep_.start(kSweepInterval, [this] {
    kernel_.find_open_nodes([this](const Result<std::set<uint64_t>>& open) {
      for (const uint64_t node : std::exchange(unused_, {})) {
        if (!open->contains(node)) {
          close_handle(node);
        }
      }
      unused_ = handles_.keys();
      close_unused_later();
    });
  });
}

// Gives the one to use, since two opens may have crossed.
uint64_t UpperFiles::adopt(uint64_t node, uint64_t handle) {
  if (const uint64_t* earlier = handles_.use(node)) {
    files_.release(handle);
    return *earlier;
  }
  handles_.put(node, handle);
  close_unused_later();
  if (handles_.size() > kMaxHandles) {
    files_.release(handles_.oldest());
    handles_.erase_oldest();
  }
  return handle;
}

void UpperFiles::with_handle(const File& file, const Callback<uint64_t>& done) {
  unused_.erase(file.node);
  if (const uint64_t* handle = handles_.use(file.node);
      handle != nullptr && files_.is_fenced(*handle)) {
    close_handle(file.node);
  }
  if (const auto known = known_.find(file.node);
      known != known_.end() && known->second.kept_handle) {
    done(known->second.kept_handle.value_or(0));
  } else if (const uint64_t* handle = handles_.use(file.node)) {
    done(*handle);
  } else {
    files_.open({.inode = file.inode}, opener(getpid()), then(done, [=, this](const auto& opened) {
                  done(adopt(file.node, opened.handle));
                }));
  }
}

void UpperFiles::create(const scratch::MakeRequestData& request, pid_t thread,
                        const Callback<InodeData>& done) {
  files_.create(request, opener(thread),
                then(done, [=, this](const scratch::FileSystem::Opened& opened) {
                  const File file{node_of(opened.inode.number), opened.inode.number};
                  adopt(file.node, opened.handle);
                  if (request.is_unnamed) {
                    keep(file, [](const Result<void>&) {});
                  }
                  done(opened.inode);
                }));
}

void UpperFiles::keep(const File& file, const Callback<void>& done) {
  with_handle(file, then(done, [=, this](uint64_t handle) {
                known_[file.node].kept_handle = handle;
                handles_.erase(file.node);
                done({});
              }));
}

void UpperFiles::read(const File& file, uint64_t offset, uint64_t length, bool is_cached,
                      const Callback<std::vector<Buffer>>& done) {
  const auto give = then(done, [=, this](const std::vector<Buffer>& parts) {
    done(mappings_.with_private_pages(file.node, offset, parts));
  });
  with_followed_handle(file, then(done, [=, this](uint64_t handle) {
                         files_.read(handle, offset, length, is_cached, give);
                       }));
}

void UpperFiles::write_behind(const File& file, uint64_t offset, const Buffer& bytes,
                              const Callback<void>& done) {
  with_handle(file, then(done, [=, this](uint64_t handle) {
                files_.write(handle, {.offset = offset, .bytes = bytes.bytes(), .thread = getpid()},
                             [bytes, done](const Result<void>& accepted) { done(accepted); });
              }));
}

// A handle that has lost a write fails from then on. This caller is told, and the next gets
// another.
void UpperFiles::write(const File& file, const Write& write, const Callback<void>& done) {
  if (const auto known = known_.find(file.node); known != known_.end()) {
    known->second.size = std::max(known->second.size, write.offset + write.bytes.size());
  }
  if (write.is_from_mapping) {
    mappings_.keep_private_pages(file.node, write.offset, write.bytes);
  } else {
    mappings_.forget_private_pages(file.node);
  }
  const auto waiters = writing_[file.node] = std::make_shared<std::vector<Action>>();
  const Callback<void> finish = [=, this](const Result<void>& stored) {
    if (!stored) {
      close_handle(file.node);
      note_refused_write(file.node);
    }
    if (const auto latest = writing_.find(file.node);
        latest != writing_.end() && latest->second == waiters) {
      writing_.erase(latest);
    }
    done(stored);
    for (const Action& waiter : *waiters) {
      waiter();
    }
  };
  const auto drop_pages = then(finish, [=, this] {
    if (write.passes_cache) {
      kernel_.drop_pages(file.node, false, scratch::outcome_to(finish));
    } else {
      finish({});
    }
  });
  if (write.is_from_mapping && !mappings_.knows(file.node)) {
    store_inherited_pages(file, write, drop_pages);
  } else {
    store(file, write, drop_pages);
  }
}

void UpperFiles::store(const File& file, const Write& write, const Callback<void>& done) {
  with_followed_handle(file, then(done, [=, this](uint64_t handle) {
                         files_.write(handle,
                                      {.offset = write.offset,
                                       .bytes = write.bytes.bytes(),
                                       .appends = write.appends,
                                       .is_from_mapping = write.is_from_mapping,
                                       .syncs = true,
                                       .thread = write.thread},
                                      done);
                       }));
}

// What the pages held has gone with an earlier worker. So this fails for those that another node
// may have written since the kernel got them.
void UpperFiles::store_inherited_pages(const File& file, const Write& write,
                                       const Callback<void>& done) {
  const auto store_and_release = then(done, [=, this](uint64_t handle) {
    store(file, write, [=, this](const Result<void>& stored) {
      files_.release(handle);
      done(stored);
    });
  });
  stat({.inode = file.inode}, then(done, [=, this](const InodeData& inode) {
         note_version(file.node, inode);
         mappings_.open(file.inode, {file.node, cached_version_of(file.node)}, store_and_release);
       }));
}

void UpperFiles::sync(const File& file, const Callback<void>& done) {
  with_handle(file, then(done, [=, this](uint64_t handle) { files_.sync(handle, done); }));
}

void UpperFiles::punch(const File& file, scratch::PunchRequestData request, pid_t thread,
                       const Callback<void>& done) {
  mappings_.forget_private_pages(file.node);
  request.inode = file.inode;
  with_followed_handle(file, then(done, [=, this](uint64_t handle) {
                         files_.punch(handle, request, then(done, [=, this] { sync(file, done); }),
                                      thread);
                       }));
}

void UpperFiles::set(const File& file, scratch::SetRequestData request, pid_t thread,
                     const Callback<InodeData>& done) {
  if (const auto known = known_.find(file.node); known != known_.end()) {
    known->second.size = request.size.value_or(known->second.size);
  }
  if (request.size) {
    mappings_.forget_private_pages(file.node);
  }
  request.inode = file.inode;
  files_.set(request, std::nullopt, done, thread);
}

}  // namespace stokefs::overlay
