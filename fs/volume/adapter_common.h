// What the two halves of the adapter share. Only they include it.
#pragma once

#include <fuse_lowlevel.h>

#include "fs/volume/adapter.h"

namespace stokefs::scratch {

struct Adapter::Common {
  static Adapter& of(fuse_req_t request) { return static_cast<Adapter&>(of_request(request)); }

  static struct stat attributes_of(const InodeData& inode) {
    constexpr blksize_t kPreferredBytes = 128 * kKiB;
    constexpr uint64_t kSectorBytes = 512;
    const auto time = [](const Time& of) { return timespec{of.s(), of.ns()}; };
    struct stat status{};
    status.st_ino = inode.number;
    status.st_mode = inode.mode;
    status.st_nlink = inode.links;
    status.st_uid = inode.uid;
    status.st_gid = inode.gid;
    status.st_rdev = inode.device;
    status.st_size = S_ISDIR(inode.mode) ? kPageBytes : inode.size;
    status.st_blksize = kPreferredBytes;
    status.st_blocks = divide_up(inode.used_bytes, kSectorBytes);
    status.st_atim = time(inode.atime);
    status.st_mtim = time(inode.mtime);
    status.st_ctim = time(inode.ctime);
    return status;
  }

  static fuse_entry_param entry_of(const InodeData& inode) {
    return {.ino = inode.number, .attr = attributes_of(inode)};
  }

  static MakeRequestData making(fuse_req_t request, fuse_ino_t parent, const char* name,
                                mode_t mode) {
    const fuse_ctx& caller = *fuse_req_ctx(request);
    const mode_t masked = S_ISLNK(mode) ? 0 : mode & caller.umask & ACCESSPERMS;
    return {.parent = parent,
            .name = name,
            .mode = mode & ~masked,
            .uid = caller.uid,
            .gid = caller.gid,
            .masked_bits = masked};
  }

  // For a request whose reply is only that it went well.
  template <class Start>
  static void acknowledge(fuse_req_t request, const Start& start) {
    of(request).handle<void>(request, start,
                             [](fuse_req_t to, const auto&) { fuse_reply_err(to, 0); });
  }
};

}  // namespace stokefs::scratch
