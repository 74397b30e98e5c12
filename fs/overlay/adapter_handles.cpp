// Requests about descriptors, which the kernel sends only to an overlay whose locks are shared.
#include <fcntl.h>

#include "fs/overlay/adapter.h"
#include "fs/volume/lock_requests.h"

namespace stokefs::overlay {

struct Adapter::HandleOperations {
  static Adapter& of(fuse_req_t request) { return static_cast<Adapter&>(of_request(request)); }

  static void init(void* data, fuse_conn_info* connection) {
    stokefs::Adapter::operations().init(data, connection);
    connection->want |= connection->capable & (FUSE_CAP_POSIX_LOCKS | FUSE_CAP_FLOCK_LOCKS);
  }

  // A file of the dataset is copied only when it is changed, which may be on another node.
  static void allow_mapping(Adapter& self, const UpperFiles::File& file, uint64_t handle,
                            const Callback<void>& done) {
    if (file.inode != 0) {
      self.mappings_.add(file.node, handle);
      self.files_.prepare_for_mapping(file, done);
      return;
    }
    self.mappings_.add(file.node, handle,
                       std::bind_front(&Copier::read_original, &self.copier_, file.node));
    done({});
  }

  // It is held in the volume, since another node may remove it before it is locked.
  static void open_changed(fuse_req_t request, fuse_ino_t node, int flags) {
    Adapter& self = of(request);
    const fuse_file_info opened =
        self.open_file(flags, FileAccess::cached, fuse_req_ctx(request)->pid);
    const auto undo = [&self, node, handle = opened.fh](const Result<void>&) {
      self.mappings_.remove(node, handle);
    };
    const auto start = [&](const Callback<void>& done) {
      self.copier_.find(node, then(done, [=, &self](uint64_t inode) {
                          if (self.may_map(flags)) {
                            allow_mapping(self, {node, inode}, opened.fh,
                                          [undo, done](const Result<void>& allowed) {
                                            if (!allowed) {
                                              undo(allowed);
                                            }
                                            done(allowed);
                                          });
                          } else if (inode != 0) {
                            self.files_.hold({node, inode}, done);
                          } else {
                            done({});
                          }
                        }));
    };
    self.handle<void>(
        request, start, [opened](fuse_req_t to, const auto&) { fuse_reply_open(to, &opened); },
        undo);
  }

  // A reader of an unchanged file is spared the flush, so its locks end with the release.
  static void open(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
    Adapter& self = of(request);
    if (!self.is_unchanged(node) || (file->flags & O_ACCMODE) != O_RDONLY) {
      open_changed(request, node, file->flags);
      return;
    }
    const pid_t thread = fuse_req_ctx(request)->pid;
    self.handle<FileAccess>(
        request,
        [&](const auto& done) {
          self.layers_.lower.bypass().open(node, file->flags, thread, done);
        },
        [&self](fuse_req_t to, const Result<FileAccess>& access) {
          fuse_file_info opened = self.open_file(O_RDONLY, *access, 0);
          opened.noflush = 1;
          fuse_reply_open(to, &opened);
        });
  }

  static void flush(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
    Adapter& self = of(request);
    self.handle<void>(
        request,
        [&](const Callback<void>& done) {
          self.locks_.flush(node, file->fh, file->lock_owner, fuse_req_ctx(request)->pid,
                            [done] { done({}); });
        },
        [](fuse_req_t to, const auto&) { fuse_reply_err(to, 0); });
  }

  static void release(fuse_req_t request, fuse_ino_t node, fuse_file_info* file) {
    of(request).locks_.release(node, file->fh);
    of(request).mappings_.remove(node, file->fh);
    fuse_reply_err(request, 0);
  }

  static void take_lock(fuse_req_t request, const fuse_file_info& file,
                        const scratch::LockRequestData& lock, bool waits) {
    Adapter& self = of(request);
    self.handle<Locks::Rival>(
        request,
        [&](const Callback<Locks::Rival>& done, const SharedCall& call) {
          const auto goes_on = [=] { return scratch::is_still_wanted(call->request, waits); };
          self.locks_.lock({file.fh, lock, waits, goes_on}, done);
        },
        std::bind_front(scratch::reply_to_lock, lock, waits));
  }
};

// Through the cache, the kernel may send an append in two parts, and another node's could come
// between them.
fuse_file_info Adapter::open_file(int flags, FileAccess access, pid_t thread) {
  const uint64_t mapper = may_map(flags) ? process_of_threads(thread, thread) : 0;
  fuse_file_info opened{};
  opened.direct_io = access >= FileAccess::direct || (shares_locks_ && (flags & O_APPEND) != 0);
  opened.fh = (mapper << kMapperShift) | new_handle() | (opened.direct_io != 0 ? kDirectBit : 0) |
              static_cast<uint64_t>(access);
  opened.keep_cache = 1;
  return opened;
}

void Adapter::add_handle_operations(fuse_lowlevel_ops& table) {
  table.init = HandleOperations::init;
  table.open = HandleOperations::open;
  table.flush = HandleOperations::flush;
  table.release = HandleOperations::release;
  scratch::add_lock_operations<HandleOperations::take_lock>(table);
}

}  // namespace stokefs::overlay
