#include "fs/drain/target.h"

#include <sys/stat.h>

#include "core/hash.h"
#include "core/text.h"
#include "fs/s3/bucket.h"

namespace stokefs::drain {

Result<std::string> target_in_normal_form(const std::string& given) {
  if (S3Address::is_one(given)) {
    TRY(S3Address::parse(given));
    return given.substr(0, given.find_last_not_of('/') + 1);
  }
  if (given.find("://") != std::string::npos) {
    return fail(Errc::invalid, "{} is neither a directory nor like s3://bucket/prefix",
                quote(given));
  }
  return absolute_path(given).native();
}

Result<std::unique_ptr<Target>> open_target(const scratch::VolumeData& volume, Duration patience,
                                            const Halt& halt) {
  return S3Address::is_one(volume.target) ? open_s3_target(volume, patience, halt)
                                          : open_directory_target(volume);
}

uint64_t attributes_hash(const scratch::InodeData& inode) {
  const scratch::Time time = S_ISDIR(inode.mode) ? scratch::Time() : inode.mtime;
  return Hasher()
      .add(inode.mode)
      .add(inode.uid)
      .add(inode.gid)
      .add(time.s())
      .add(time.ns())
      .result()
      .low;
}

scratch::MirrorData mirror_of(const Item& item) {
  return {.path = item.path,
          .inode = item.inode.number,
          .version = item.inode.version,
          .mode = item.inode.mode,
          .attributes = attributes_hash(item.inode),
          .order = item.order};
}

}  // namespace stokefs::drain
