#include "fs/dataset/adapter.h"

#include <fcntl.h>
#include <fuse_lowlevel.h>

#include "fs/dataset/replies.h"
#include "fs/fuse/journal.h"

namespace stokefs {
namespace {

constexpr unsigned kMaxBackgroundRequests = 256;
constexpr int kMaxGroups = 1024;

Caller caller_of(fuse_req_t request) {
  const fuse_ctx& context = *fuse_req_ctx(request);
  Caller caller{
      .uid = context.uid, .groups = std::vector<uint32_t>(kMaxGroups), .pid = context.pid};
  const int count =
      context.uid == 0 ? 0 : fuse_req_getgroups(request, kMaxGroups, caller.groups.data());
  caller.has_unknown_groups = count < 0 || count > kMaxGroups;
  caller.groups.resize(std::clamp(count, 0, kMaxGroups));
  caller.groups.push_back(context.gid);
  return caller;
}

}  // namespace

struct Adapter::Operations {
  using Found = DatasetTree::Found;

  static Adapter& of(fuse_req_t request) { return static_cast<Adapter&>(of_request(request)); }

  static void init(void* /*data*/, fuse_conn_info* connection) {
    // Left out: READDIRPLUS_AUTO, since a listing is what makes inodes known for pushing;
    // AUTO_INVAL_DATA, since nothing changes; ASYNC_DIO, whose callers cannot be killed; and
    // splicing, which would bypass the checksums.
    connection->want = connection->capable &
                       (FUSE_CAP_ASYNC_READ | FUSE_CAP_READDIRPLUS | FUSE_CAP_CACHE_SYMLINKS |
                        FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_IOCTL_DIR | FUSE_CAP_POSIX_ACL);
    connection->max_write = std::min(connection->max_write, kMaxFuseWriteBytes);
    connection->max_background = kMaxBackgroundRequests;
    connection->congestion_threshold = kMaxBackgroundRequests / 4 * 3;
  }

  static void lookup(fuse_req_t request, fuse_ino_t parent, const char* name) {
    Adapter& self = of(request);
    if (std::string_view(name).size() > kMaxNameBytes) {
      fuse_reply_err(request, ENAMETOOLONG);
      return;
    }
    const pid_t caller = fuse_req_ctx(request)->pid;
    self.handle<Found>(
        request,
        [&](auto done) { self.file_system_.tree().lookup(parent, name, caller, std::move(done)); },
        reply_with_entry);
  }

  static void getattr(fuse_req_t request, fuse_ino_t inode, fuse_file_info* /*file*/) {
    Adapter& self = of(request);
    self.handle<Found>(
        request, [&](auto done) { self.file_system_.tree().attributes(inode, std::move(done)); },
        reply_with_attributes);
  }

  static void readlink(fuse_req_t request, fuse_ino_t inode) {
    Adapter& self = of(request);
    self.handle<std::string>(
        request, [&](auto done) { self.file_system_.tree().read_link(inode, std::move(done)); },
        [](fuse_req_t to, const Result<std::string>& target) {
          fuse_reply_readlink(to, target->c_str());
        });
  }

  static void give_xattr(fuse_req_t request, fuse_ino_t inode, const char* name, size_t room) {
    Adapter& self = of(request);
    if (self.file_system_.xattrs().should_end(name, inode, fuse_req_ctx(request)->uid)) {
      fuse_reply_err(request, ENOSYS);
      return;
    }
    self.handle<std::string>(
        request, [&](auto done) { self.file_system_.xattrs().get(inode, name, std::move(done)); },
        [room](fuse_req_t to, const Result<std::string>& value) {
          reply_with_xattr(to, *value, room);
        });
  }

  static void listxattr(fuse_req_t request, fuse_ino_t inode, size_t room) {
    give_xattr(request, inode, "", room);
  }

  // ENOSYS makes the kernel open directories by itself from then on, and cache them.
  static void opendir(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* /*file*/) {
    fuse_reply_err(request, ENOSYS);
  }

  // The same goes for files.
  static void open(fuse_req_t request, fuse_ino_t inode, fuse_file_info* file) {
    Adapter& self = of(request);
    const pid_t thread = fuse_req_ctx(request)->pid;
    self.handle<FileAccess>(
        request,
        [&](const auto& done) {
          self.file_system_.bypass().open(inode, file->flags, thread, done);
        },
        [](fuse_req_t to, const Result<FileAccess>& access) {
          fuse_file_info opened{};
          opened.fh = static_cast<uint64_t>(*access);
          opened.direct_io = *access >= FileAccess::direct;
          opened.keep_cache = 1;
          if (*access == FileAccess::unasked) {
            fuse_reply_err(to, ENOSYS);
          } else {
            fuse_reply_open(to, &opened);
          }
        });
  }

  static void read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                   fuse_file_info* file) {
    Adapter& self = of(request);
    const BypassPolicy::Read read{static_cast<uint64_t>(offset), size,
                                  static_cast<FileAccess>(file->fh), is_direct_read(*file)};
    self.handle_read(request, true,
                     [&](const auto& done) { self.file_system_.reads().read(inode, read, done); });
  }

  template <bool WithAttributes>
  static void readdir(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                      fuse_file_info* /*file*/) {
    Adapter& self = of(request);
    const ListingPage page(size, WithAttributes);
    self.handle<void>(
        request,
        [&](auto done) { self.file_system_.tree().list(inode, offset, page, std::move(done)); },
        [page](fuse_req_t to, const Result<void>&) { page.send(to); });
  }

  static void statfs(fuse_req_t request, fuse_ino_t /*inode*/) {
    const struct statvfs usage = of(request).file_system_.usage();
    fuse_reply_statfs(request, &usage);
  }

  static void plan(fuse_req_t request, fuse_ino_t inode, const PlanRequest& part) {
    Adapter& self = of(request);
    self.handle<PlanReply>(
        request,
        [&](auto done) {
          self.file_system_.plans().plan(inode, part, caller_of(request), std::move(done));
        },
        [](fuse_req_t to, const Result<PlanReply>& reply) {
          fuse_reply_ioctl(to, 0, &*reply, sizeof(PlanReply));
        });
  }

  static void locate(fuse_req_t request, fuse_ino_t inode, FileAccess access,
                     const intercept::Question& question) {
    Adapter& self = of(request);
    self.handle<intercept::Answer>(
        request,
        [&](const auto& done) { self.file_system_.bypass().locate(inode, access, question, done); },
        [](fuse_req_t to, const Result<intercept::Answer>& answer) {
          fuse_reply_ioctl(to, intercept::kAnswered, &*answer, sizeof(intercept::Answer));
        });
  }

  static void ioctl(fuse_req_t request, fuse_ino_t inode, unsigned command, void* /*argument*/,
                    fuse_file_info* file, unsigned flags, const void* input, size_t input_size,
                    size_t output_size) {
    const Bytes given(static_cast<const uint8_t*>(input), input_size);
    if (command == kPlanIoctl && input_size == sizeof(PlanRequest)) {
      plan(request, inode, load<PlanRequest>(given));
    } else if (command == intercept::kLocateIoctl && input_size == sizeof(intercept::Answer) &&
               (flags & FUSE_IOCTL_DIR) == 0) {
      locate(request, inode, static_cast<FileAccess>(file->fh), load<intercept::Question>(given));
    } else {
      of(request).reply_to_ioctl(request, inode, command, given, output_size);
    }
  }
};

const fuse_lowlevel_ops& Adapter::operations() {
  static const fuse_lowlevel_ops table{.init = Operations::init,
                                       .lookup = Operations::lookup,
                                       .getattr = Operations::getattr,
                                       .readlink = Operations::readlink,
                                       .open = Operations::open,
                                       .read = Operations::read,
                                       .opendir = Operations::opendir,
                                       .readdir = Operations::readdir<false>,
                                       .statfs = Operations::statfs,
                                       .getxattr = Operations::give_xattr,
                                       .listxattr = Operations::listxattr,
                                       .ioctl = Operations::ioctl,
                                       .readdirplus = Operations::readdir<true>};
  return table;
}

}  // namespace stokefs
