// Between FUSE's terms and a volume's. Only adapters and their parts include it.
#pragma once

#include <fcntl.h>
#include <fuse_lowlevel.h>

#include "meta/protocol/volume_protocol.h"

namespace stokefs::scratch {

inline struct stat attributes_of(const InodeData& inode) {
  constexpr blksize_t kPreferredBytes = 128 * kKiB;
  constexpr uint64_t kSectorBytes = 512;
  const auto time = [](const Time& of) { return timespec{of.s(), of.ns()}; };
  struct stat status{};
  status.st_ino = inode.number;
  status.st_mode = inode.mode;
  status.st_nlink = inode.links;
  status.st_uid = inode.uid;
  status.st_gid = inode.gid;
  status.st_rdev = S_ISREG(inode.mode) ? 0 : inode.device;
  status.st_size = S_ISDIR(inode.mode) ? kPageBytes : inode.size;
  status.st_blksize = kPreferredBytes;
  status.st_blocks = divide_up(inode.used_bytes, kSectorBytes);
  status.st_atim = time(inode.atime);
  status.st_mtim = time(inode.mtime);
  status.st_ctim = time(inode.ctime);
  return status;
}

inline MakeRequestData making(fuse_req_t request, fuse_ino_t parent, const char* name,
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

// `flags` are those of open().
inline MakeRequestData creating(fuse_req_t request, fuse_ino_t parent, const char* name,
                                mode_t mode, int flags) {
  MakeRequestData wanted = making(request, parent, name, mode);
  wanted.opens = true;
  wanted.is_unnamed = (flags & O_TMPFILE) == O_TMPFILE;
  wanted.may_exist = (flags & O_EXCL) == 0 && !wanted.is_unnamed;
  wanted.truncates = (flags & O_TRUNC) != 0;
  return wanted;
}

inline SetRequestData change_of(fuse_ino_t inode, const struct stat& given, int flags) {
  const auto has = [flags](int flag) { return (flags & flag) != 0; };
  const auto if_set = [&]<class Value>(int flag, Value value) {
    return has(flag) ? flatbuffers::Optional<Value>(value) : flatbuffers::nullopt;
  };
  const auto time_of = [&](const timespec& time, int now_flag) {
    return has(now_flag) ? time_now() : Time(time.tv_sec, static_cast<uint32_t>(time.tv_nsec));
  };
  return {.inode = inode,
          .mode = if_set(FUSE_SET_ATTR_MODE, uint32_t{given.st_mode}),
          .uid = if_set(FUSE_SET_ATTR_UID, uint32_t{given.st_uid}),
          .gid = if_set(FUSE_SET_ATTR_GID, uint32_t{given.st_gid}),
          .size = if_set(FUSE_SET_ATTR_SIZE, static_cast<uint64_t>(given.st_size)),
          .sets_atime = has(FUSE_SET_ATTR_ATIME),
          .atime = time_of(given.st_atim, FUSE_SET_ATTR_ATIME_NOW),
          .sets_mtime = has(FUSE_SET_ATTR_MTIME),
          .mtime = time_of(given.st_mtim, FUSE_SET_ATTR_MTIME_NOW)};
}

// For fallocate(), which sets no room aside.
inline PunchRequestData punch_of(fuse_ino_t inode, int mode, off_t offset, off_t length) {
  return {.inode = inode,
          .offset = static_cast<uint64_t>(offset),
          .length = static_cast<uint64_t>(length),
          .zeroes = (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)) != 0,
          .extends = (mode & FALLOC_FL_KEEP_SIZE) == 0};
}

}  // namespace stokefs::scratch
