// Requests about open files, and the table of all.
#include <fcntl.h>
#include <linux/fuse.h>

#include <algorithm>
#include <array>

#include "core/memory.h"
#include "fs/fuse/journal.h"
#include "fs/volume/adapter_common.h"
#include "fs/volume/lock_requests.h"

namespace stokefs::scratch {
namespace {

// The kernel clears set-id bits only as it writes through the cache.
bool writes_directly(int flags, const InodeData& inode) {
  return (flags & O_ACCMODE) == O_WRONLY && (inode.mode & (S_ISUID | S_ISGID)) == 0;
}

}  // namespace

struct Adapter::FileOperations : Common {
  using Opened = FileSystem::Opened;
  using Rival = FileSystem::Rival;

  // Left out: the write-back cache, which would hide other nodes' writes; READDIRPLUS, whose
  // attributes could not be kept; and HANDLE_KILLPRIV, so that the kernel clears set-id bits.
  static void init(void* /*data*/, fuse_conn_info* connection) {
    connection->want =
        connection->capable &
        (FUSE_CAP_ASYNC_READ | FUSE_CAP_POSIX_LOCKS | FUSE_CAP_FLOCK_LOCKS |
         FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_CACHE_SYMLINKS |
         FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_IOCTL_DIR | FUSE_CAP_POSIX_ACL | FUSE_CAP_DONT_MASK);
    connection->max_write = std::min(connection->max_write, kMaxFuseWriteBytes);
    connection->max_background = kMaxBackgroundRequests;
    connection->congestion_threshold = kMaxBackgroundRequests / 4 * 3;
  }

  template <class Start>
  static void give_handle(fuse_req_t request, const fuse_file_info& asked, bool is_new,
                          const Start& start) {
    Adapter& self = of(request);
    const FileSystem::Opener opener{.flags = asked.flags, .thread = fuse_req_ctx(request)->pid};
    self.handle<Opened>(
        request, [&](auto done) { start(self.files_, opener, std::move(done)); },
        [&self, asked, is_new, thread = opener.thread](fuse_req_t to,
                                                       const Result<Opened>& opened) {
          fuse_file_info file = asked;
          file.fh = opened->handle;
          file.keep_cache = opened->is_unchanged;
          const bool reads_directly =
              (file.flags & O_ACCMODE) == O_RDONLY &&
              self.loads_.bypasses(opened->inode.size, opened->is_unchanged, Clock::now());
          file.direct_io = self.may_bypass_cache_ &&
                           (reads_directly || writes_directly(file.flags, opened->inode));
          const fuse_entry_param entry = entry_of(opened->inode);
          // A thread in another namespace of processes has no number.
          if (is_new && thread != 0) {
            self.creations_.put(thread, {opened->inode.number, opened->handle});
          }
          if (self.creations_.size() > kRememberedThreads) {
            self.creations_.erase_oldest();
          }
          if ((is_new ? fuse_reply_create(to, &entry, &file) : fuse_reply_open(to, &file)) != 0) {
            self.files_.release(opened->handle);
          }
        },
        [&self](const Result<Opened>& opened) { self.files_.release(opened->handle); });
  }

  static void open(fuse_req_t request, fuse_ino_t inode, fuse_file_info* file) {
    const OpenRequestData wanted{.inode = inode,
                                 .truncates = (file->flags & O_TRUNC) != 0,
                                 .uid = fuse_req_ctx(request)->uid};
    give_handle(request, *file, false, [&](FileSystem& files, const auto& opener, auto done) {
      files.open(wanted, opener, std::move(done));
    });
  }

  static void create(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode,
                     fuse_file_info* file) {
    const MakeRequestData wanted = creating(request, parent, name, mode, file->flags);
    give_handle(request, *file, true, [&](FileSystem& files, const auto& opener, auto done) {
      files.create(wanted, opener, std::move(done));
    });
  }

  static void read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                   fuse_file_info* file) {
    Adapter& self = of(request);
    const bool is_direct = is_direct_read(*file);
    if (is_direct && (file->flags & O_DIRECT) == 0) {
      self.loads_.on_direct_read(size, Clock::now());
    }
    self.handle_read(request, is_direct, [&](auto done) {
      self.with_handle(file->fh, inode, std::move(done),
                       [&self, handle = file->fh, offset, size, is_direct](auto reply) {
                         self.files_.read(handle, offset, size, !is_direct, std::move(reply));
                       });
    });
  }

  static void write(fuse_req_t request, fuse_ino_t /*inode*/, const char* data, size_t size,
                    off_t offset, fuse_file_info* file) {
    Adapter& self = of(request);
    // The kernel sends the start of a write alone if that ends a page which it has not cached. It
    // asks for an fsync itself after a write through the cache.
    const bool is_cached = !self.may_bypass_cache_ || (file->flags & O_ACCMODE) != O_WRONLY;
    const bool may_go_on =
        is_cached && size < kernel_page_bytes() && (offset + size) % kernel_page_bytes() == 0;
    const bool is_from_mapping = file->writepage != 0;
    const FileSystem::Write write{
        .offset = static_cast<uint64_t>(offset),
        .bytes = bytes_of({data, size}),
        .appends = (file->flags & O_APPEND) != 0,
        .is_from_mapping = is_from_mapping,
        .may_go_on = may_go_on,
        .syncs = !may_go_on && !is_from_mapping && (file->flags & O_DSYNC) != 0,
        .thread = is_from_mapping ? std::nullopt : std::optional(fuse_req_ctx(request)->pid)};
    self.handle<void>(
        request, [&](auto done) { self.files_.write(file->fh, write, std::move(done)); },
        [size](fuse_req_t to, const auto&) { fuse_reply_write(to, size); });
  }

  static void fallocate(fuse_req_t request, fuse_ino_t inode, int mode, off_t offset, off_t length,
                        fuse_file_info* file) {
    const PunchRequestData punch = punch_of(inode, mode, offset, length);
    acknowledge(request, [&](auto done) {
      of(request).files_.punch(file->fh, punch, std::move(done), fuse_req_ctx(request)->pid);
    });
  }

  static void fsync(fuse_req_t request, fuse_ino_t /*inode*/, int /*only_data*/,
                    fuse_file_info* file) {
    acknowledge(request, [&](auto done) { of(request).files_.sync(file->fh, std::move(done)); });
  }

  static void flush(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* file) {
    if (of(request).is_to_reopen(file->fh)) {
      fuse_reply_err(request, 0);
      return;
    }
    acknowledge(request, [&](auto done) {
      of(request).files_.flush(file->fh, file->lock_owner, fuse_req_ctx(request)->pid,
                               std::move(done));
    });
  }

  static void release(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* file) {
    of(request).files_.release(file->fh);
    fuse_reply_err(request, 0);
  }

  static void take_lock(fuse_req_t request, const fuse_file_info& file, const LockRequestData& lock,
                        bool waits) {
    Adapter& self = of(request);
    self.handle<Rival>(
        request,
        [&](Callback<Rival> done, const SharedCall& call) {
          const auto goes_on = [call, waits] { return is_still_wanted(call->request, waits); };
          self.with_handle(file.fh, lock.inode, std::move(done),
                           [&self, handle = file.fh, lock, waits, goes_on](auto reply) {
                             self.files_.lock(handle, lock, waits, goes_on, std::move(reply));
                           });
        },
        std::bind_front(reply_to_lock, lock, waits));
  }

  static void ioctl(fuse_req_t request, fuse_ino_t inode, unsigned command, void* /*argument*/,
                    fuse_file_info* /*file*/, unsigned /*flags*/, const void* input,
                    size_t input_size, size_t output_size) {
    of(request).reply_to_ioctl(request, inode, command,
                               {static_cast<const uint8_t*>(input), input_size}, output_size);
  }
};

bool Adapter::may_repeat(Bytes request) const {
  const auto opcode = static_cast<fuse_opcode>(load<fuse_in_header>(request).opcode);
  if (opcode == FUSE_OPEN) {
    return (load<fuse_open_in>(request.subspan(sizeof(fuse_in_header))).flags & O_TRUNC) == 0;
  }
  if (opcode == FUSE_READ || opcode == FUSE_FLUSH) {
    // Both begin with the handle.
    return FileTable::is_readers(load<uint64_t>(request.subspan(sizeof(fuse_in_header))));
  }
  constexpr std::array kHarmless{FUSE_LOOKUP,   FUSE_GETATTR,   FUSE_READLINK, FUSE_STATFS,
                                 FUSE_GETXATTR, FUSE_LISTXATTR, FUSE_OPENDIR,  FUSE_READDIR,
                                 FUSE_IOCTL,    FUSE_RELEASE};
  return std::ranges::count(kHarmless, opcode) > 0;
}

void Adapter::path_of(uint64_t inode, Callback<std::string> done) {
  link_.call(kGetPath, {.inode = inode},
             [done = std::move(done)](const Result<TextData>& path) {
               done(path ? Result(path->text) : path.error());
             },
             {.patience = kCommandPatience});
}

const fuse_lowlevel_ops& Adapter::operations() {
  static const fuse_lowlevel_ops table = [] {
    fuse_lowlevel_ops all{};
    add_name_operations(all);
    all.init = FileOperations::init;
    all.open = FileOperations::open;
    all.create = FileOperations::create;
    all.read = FileOperations::read;
    all.write = FileOperations::write;
    all.fallocate = FileOperations::fallocate;
    all.fsync = FileOperations::fsync;
    all.flush = FileOperations::flush;
    all.release = FileOperations::release;
    add_lock_operations<FileOperations::take_lock>(all);
    all.ioctl = FileOperations::ioctl;
    return all;
  }();
  return table;
}

}  // namespace stokefs::scratch
