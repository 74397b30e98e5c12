#include "meta/protocol/volume_protocol.h"

#include <sys/stat.h>

#include <algorithm>

#include "core/hash.h"

namespace stokefs::scratch {

Time time_now() {
  const auto time = std::chrono::system_clock::now().time_since_epoch();
  return {time / 1s, static_cast<uint32_t>((time % 1s) / 1ns)};
}

Id content_of(const Id& volume, const InodeData& inode) {
  const bool is_folder = S_ISDIR(inode.mode);
  if (!inode.origin.empty() && (is_folder || inode.origin_version == inode.version)) {
    return inode.origin;
  }
  return Hasher().add(volume).add(inode.number).add(is_folder ? 0 : inode.version).result();
}

ExtentData clipped(const ExtentData& extent, uint64_t begin, uint64_t end) {
  begin = std::max(begin, extent.offset);
  end = std::min(end, end_of(extent));
  STOKEFS_CHECK(begin < end);
  const auto skipped = static_cast<uint32_t>(begin - extent.offset);
  ExtentData part{.offset = begin,
                  .length = static_cast<uint32_t>(end - begin),
                  .blob = extent.blob,
                  .version = extent.version};
  if (extent.blob.empty()) {
    part.data = extent.data.substr(skipped, part.length);
  } else {
    part.blob_offset = extent.blob_offset + skipped;
  }
  return part;
}

bool absorb(ExtentData& extent, const ExtentData& next) {
  const bool follows = extent.blob == next.blob && end_of(extent) == next.offset &&
                       extent.blob_offset + extent.length == next.blob_offset;
  if (follows) {
    extent.length += next.length;
    extent.version = std::max(extent.version, next.version);
  }
  return follows;
}

}  // namespace stokefs::scratch
