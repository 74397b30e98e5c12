#include "core/checksum.h"
#include "meta/protocol/segment_builder.h"
#include "tests/fuzz/fuzz.h"

namespace stokefs {
namespace {

Buffer valid_segment() {
  SegmentBuilder builder({});
  builder.add({.mode = S_IFDIR, .first_child = 1, .child_count = 3});
  builder.add({.name = "file", .mode = S_IFREG, .size = 30, .inode = 1});
  builder.add_data({1, 1}, 5, 10);
  builder.add_data({2, 2}, 0, 20);
  builder.add({.name = "link", .link_target = "file", .mode = S_IFLNK, .inode = 2});
  builder.add({.name = "more", .mode = S_IFREG, .uid = 7, .size = 9, .inode = 3});
  builder.add_data({2, 2}, 24, 9);
  return builder.finish();
}

// Whatever opens, with its checksum made right, must be safe to use in every way.
void use(const Buffer& bytes) {
  const MutableBytes all = bytes.bytes();
  if (all.size() >= sizeof(SegmentTrailer)) {
    copy_bytes(memory_of(SegmentTrailer()), all.last(sizeof(SegmentTrailer)));
    copy_bytes(memory_of(placed_crc32c({}, 0, all.first(all.size() - 4))), all.last(4));
  }
  const auto segment = Segment::open(bytes, {}, 0);
  for (uint32_t at = segment ? segment->first() : 0; segment && at < segment->end(); ++at) {
    const wire::Entry& entry = segment->at(at);
    STOKEFS_CHECK(segment->name(entry).size() == entry.name_length());
    STOKEFS_CHECK(!is_link(entry) || segment->link_target(entry).size() == entry.size());
    std::ignore = segment->owner(entry).uid();
    if (segment->has_data(at)) {
      uint64_t located = 0;
      for (const BlobPiece& piece : segment->locate(entry.data(), entry.data() + entry.size())) {
        STOKEFS_CHECK(piece.length > 0 && piece.blob < segment->blob_count());
        located += piece.length;
      }
      STOKEFS_CHECK(located == entry.size());
    }
  }
}

}  // namespace

void fuzz(Bytes input) {
  use(Buffer::copy_of(input));
  const Buffer mutated = valid_segment();
  mutate(mutated.bytes(), few(input));
  use(mutated);
}

}  // namespace stokefs
