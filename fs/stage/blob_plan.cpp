#include "fs/stage/blob_plan.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "core/text.h"

namespace stokefs {
namespace {

Result<void> read_part(int folder, const BlobPlan::Part& part, MutableBytes into) {
  const auto path = [&] { return (Path(*part.folder) / part.name).native(); };
  // O_NONBLOCK, in case the name has become a pipe's.
  const Fd fd(openat(folder, part.name.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (!fd) {
    const int cause = errno;
    return cause == ENOENT ? changed_error(path())
                           : os_error(cause, "cannot read " + quote(path()));
  }
  // Files of /proc and the like claim to be empty, and are not.
  std::array<uint8_t, 1> beyond{};
  const auto count = read_at(fd.get(), into.empty() ? beyond : into, part.file_offset);
  struct stat status{};
  if (fstat(fd.get(), &status) != 0) {
    const int cause = errno;
    return os_error(cause, "cannot read " + quote(path()));
  }
  if (Stamp::of(status) != part.stamp) {
    return changed_error(path());
  }
  if (!count) {
    return count.error().within("cannot read " + quote(path()));
  }
  if (*count != into.size()) {
    return fail(Errc::io, "{} does not hold the {} that its size says", quote(path()),
                count_of(part.stamp.size, "byte"));
  }
  return {};
}

}  // namespace

Result<Buffer> BlobPlan::read() const {
  const Buffer sealed(sealed_size(length));
  const std::string* open_folder = nullptr;
  Fd folder;
  size_t filled = 0;
  for (const Part& part : parts) {
    if (std::exchange(open_folder, part.folder) != part.folder) {
      folder = TRY(open_file(*part.folder, O_PATH | O_DIRECTORY));
    }
    std::ranges::fill(sealed.bytes().subspan(filled, part.blob_offset - filled), 0);
    TRY(read_part(folder.get(), part, sealed.bytes().subspan(part.blob_offset, part.length)));
    filled = part.blob_offset + part.length;
  }
  seal_blocks(blob, sealed.bytes(), length);
  return sealed;
}

}  // namespace stokefs
