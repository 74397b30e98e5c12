#include "store/client/gather.h"

#include <set>

#include "store/protocol/blob.h"
#include "tests/support/property.h"

namespace stokefs {
namespace {

std::string content_of(std::span<const BlobRange> ranges) {
  std::string bytes;
  for (const BlobRange& range : ranges) {
    for (uint32_t at = range.offset; at < range.offset + range.length; ++at) {
      bytes += static_cast<char>((at % 251) + range.blob.low);
    }
  }
  return bytes;
}

std::set<std::pair<Id, uint64_t>> blocks_of(std::span<const BlobRange> ranges) {
  std::set<std::pair<Id, uint64_t>> blocks;
  for (const BlobRange& range : ranges) {
    for (uint64_t block = range.offset / kBlockBytes;
         block * kBlockBytes < range.offset + range.length; ++block) {
      blocks.emplace(range.blob, block);
    }
  }
  return blocks;
}

}  // namespace

TEST_CASE("gathered ranges give the wanted bytes, and touch no other block") {
  for_all([] {
    std::vector<BlobRange> wanted(any_between(1, 20));
    for (BlobRange& range : wanted) {
      range = {.blob = {0, any_between(0, 3)},
               .offset = static_cast<uint32_t>(any_between(0, 60'000)),
               .length = static_cast<uint32_t>(any_between(1, 6000))};
    }
    const Gather gather(wanted);
    const Buffer arranged = gather.arrange(Buffer::copy_of(bytes_of(content_of(gather.ranges()))));
    RC_ASSERT((text_of(arranged.bytes()) == content_of(wanted)));
    RC_ASSERT((blocks_of(gather.ranges()) == blocks_of(wanted)));
  });
}

TEST_CASE("files that lie in turn in two blobs are read as two ranges") {
  std::vector<BlobRange> wanted(100);
  for (uint32_t file = 0; file < wanted.size(); ++file) {
    wanted[file] = {.blob = {0, file % 2}, .offset = file / 2 * 1000, .length = 1000};
  }
  CHECK(Gather(wanted).ranges().size() == 2);
}

}  // namespace stokefs
