#include "meta/volume/files.h"

#include <sys/stat.h>

#include <algorithm>

#include "core/text.h"

namespace stokefs::scratch {
namespace {

Result<void> check_range(uint64_t offset, uint64_t length) {
  if (offset > kMaxSize || length > kMaxSize - offset) {
    return fail(Errc::too_large, "the file would be too large");
  }
  return {};
}

Result<void> check_is_file(const InodeData& inode) {
  if (!S_ISREG(inode.mode)) {
    return fail(S_ISDIR(inode.mode) ? Errc::is_directory : Errc::invalid, "it is not a file");
  }
  return {};
}

}  // namespace

Result<uint64_t> Files::kept_version(const InodeData& inode) const {
  return TRY(changes_.unclosed(inode.number)).value_or(UnclosedData()).version;
}

void Files::touch(InodeData& inode, const Time& time) const {
  inode.before_writer = foreign_version_of(inode, txn_.session);
  inode.writer = txn_.session.low;
  inode.version = txn_.stamp;
  txn_.activity.file = inode.number;
  txn_.activity.writes = true;
  inode.mtime = time;
  inode.ctime = std::max(inode.ctime, time);
}

Result<InodeData> Files::open(const OpenRequestData& request) {
  InodeData inode = TRY(txn_.inode(request.inode));
  TRY(check_is_file(inode));
  if (request.truncates) {
    if (request.uid != 0) {
      inode.mode &= ~(S_ISUID | ((inode.mode & S_IXGRP) != 0 ? S_ISGID : 0));
    }
    TRY(resize(inode, 0, true));
  }
  return inode;
}

Result<void> Files::resize(InodeData& inode, uint64_t size, bool is_by_handle) {
  TRY(check_is_file(inode));
  TRY(check_range(size, 0));
  const uint64_t kept = TRY(is_by_handle ? changes_.begin_writing(inode) : kept_version(inode));
  TRY(Content(txn_, inode, kept).erase(size, kMaxSize));
  inode.erased = size < inode.size ? txn_.stamp : inode.erased;
  inode.size = size;
  touch(inode, txn_.now);
  if (!is_by_handle) {
    txn_.activity.closes = true;
    TRY(changes_.note_whole(inode));
  }
  txn_.save(inode);
  return {};
}

Result<InodeData> Files::punch(const PunchRequestData& request) {
  InodeData inode = TRY(txn_.inode(request.inode));
  TRY(check_is_file(inode));
  TRY(check_range(request.offset, request.length));
  const uint64_t end = request.offset + request.length;
  Content content(txn_, inode, TRY(changes_.begin_writing(inode)));
  TRY(request.zeroes ? content.erase(request.offset, end) : true);
  inode.erased = request.zeroes ? txn_.stamp : inode.erased;
  inode.size = std::max(inode.size, request.extends ? end : 0);
  touch(inode, txn_.now);
  txn_.save(inode);
  return inode;
}

Result<void> Files::adopt_blobs(Content& content, const CommitRequestData& request,
                                const BlobTable& blobs) const {
  std::map<Id, uint32_t> lengths;
  uint64_t last_end = 0;
  for (const ExtentData& extent : request.extents) {
    TRY(check_range(extent.offset, extent.length));
    if (!extent.blob.empty() && !lengths.contains(extent.blob)) {
      const auto record = TRY(blobs.find(extent.blob));
      if (!record || !record->is_pending || record->upload != txn_.session) {
        return fail(Errc::conflict, "blob {} is not this mount's to use", extent.blob.hex());
      }
      content.adopt(extent.blob, lengths[extent.blob] = record->length);
    }
    const bool fits = extent.blob.empty()
                          ? extent.data.size() == extent.length && extent.blob_offset == 0 &&
                                extent.length <= kMaxInlineBytes
                          : uint64_t{extent.blob_offset} + extent.length <= lengths[extent.blob];
    if (extent.length == 0 || !fits ||
        (request.basis != 0 && extent.offset < std::exchange(last_end, end_of(extent)))) {
      return fail(Errc::invalid, "an extent is malformed");
    }
  }
  return {};
}

Result<void> Files::check_not_overtaken(InodeData& inode, const CommitRequestData& request) const {
  bool is_overtaken = request.if_alone_since != 0 &&
                      foreign_version_of(inode, txn_.session) > request.if_alone_since;
  if (request.if_unwritten_since != 0) {
    is_overtaken = is_overtaken || inode.erased > request.if_unwritten_since;
    for (const ExtentData& extent : request.extents) {
      is_overtaken = is_overtaken ||
                     TRY(Content(txn_, inode).is_written_since(extent, request.if_unwritten_since));
    }
  }
  if (is_overtaken) {
    return fail(Errc::overtaken, "another client has written to the file");
  }
  return {};
}

Result<InodeData> Files::commit(CommitRequestData request, const BlobTable& blobs) {
  InodeData inode = TRY(txn_.inode(request.inode));
  TRY(check_is_file(inode));
  TRY(check_not_overtaken(inode, request));
  uint64_t bytes = 0;
  for (ExtentData& extent : request.extents) {
    extent.offset = request.appends ? inode.size + bytes : extent.offset;
    bytes += extent.length;
  }
  const bool writes = request.basis == 0 && !request.extents.empty();
  const Changes::Writing how =
      request.appends ? Changes::Writing::appends : Changes::Writing::other;
  Content content(txn_, inode,
                  TRY(writes ? changes_.begin_writing(inode, how) : kept_version(inode)));
  TRY(adopt_blobs(content, request, blobs));
  const VolumeData& volume = txn_.volume;
  const uint64_t used_before = volume.used_bytes;
  if (writes) {
    TRY(content.write(request.extents));
    touch(inode, inode.version == request.known_version ? request.mtime : txn_.now);
  } else {
    TRY(content.replace_with_copies(request.extents, request.basis));
  }
  if (volume.quota_bytes != 0 && volume.used_bytes > std::max(volume.quota_bytes, used_before)) {
    return fail(Errc::over_quota, "the volume's quota of {} is used up",
                format_size(volume.quota_bytes));
  }
  if (request.basis == 0) {
    txn_.activity.file = inode.number;
    txn_.activity.bytes = bytes;
    txn_.activity.closes = request.flushes || request.syncs || request.appends;
  }
  if (!request.extents.empty()) {
    txn_.save(inode);
  }
  if (request.syncs) {
    TRY(changes_.note_sync(inode));
  }
  if (request.flushes) {
    TRY(changes_.note_flush(inode));
  }
  return inode;
}

}  // namespace stokefs::scratch
