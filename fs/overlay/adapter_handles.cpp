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

  // It is held in the volume, since another node may remove it before it is locked.
  static void open_upper(Adapter& self, const UpperFiles::File& file, int flags, uint64_t handle,
                         const Callback<void>& done) {
    if (self.may_map(flags)) {
      self.mappings_.add(file.node, handle);
      self.files_.prepare_for_mapping(file, done);
    } else {
      self.files_.hold(file, done);
    }
  }

  // It is copied only when it is changed, which may be on another node.
  static Result<void> open_lower(Adapter& self, fuse_ino_t node, int flags, uint64_t handle) {
    if ((flags & O_ACCMODE) != O_RDONLY) {
      TRY(self.copier_.add_writer(node, handle));
    }
    if (self.may_map(flags)) {
      self.mappings_.add(node, handle,
                         std::bind_front(&Copier::read_original, &self.copier_, node));
    }
    return {};
  }

  static void forget_descriptor(Adapter& self, fuse_ino_t node, uint64_t handle) {
    self.locks_.release(node, handle);
    self.mappings_.remove(node, handle);
    self.copier_.remove_writer(node, handle);
  }

  static void open_changed(fuse_req_t request, fuse_ino_t node, int flags) {
    Adapter& self = of(request);
    const fuse_file_info opened =
        self.open_file(flags, FileAccess::cached, fuse_req_ctx(request)->pid);
    const uint64_t handle = opened.fh;
    const auto start = [&](const Callback<void>& done) {
      const Callback<void> finish = [=, &self](const Result<void>& outcome) {
        if (!outcome) {
          forget_descriptor(self, node, handle);
        }
        done(outcome);
      };
      self.copier_.find(node, then(done, [=, &self](uint64_t inode) {
                          if (inode == 0) {
                            done(open_lower(self, node, flags, handle));
                          } else {
                            open_upper(self, {node, inode}, flags, handle, finish);
                          }
                        }));
    };
    self.handle<void>(
        request, start, [opened](fuse_req_t to, const auto&) { fuse_reply_open(to, &opened); },
        [=, &self](const Result<void>&) { forget_descriptor(self, node, handle); });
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
    forget_descriptor(of(request), node, file->fh);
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
