#include "core/checksum.h"
#include "meta/protocol/dataset_name.h"
#include "meta/protocol/segment_builder.h"
#include "tests/support/property.h"

namespace stokefs {
namespace {

constexpr Id kVersion{1, 2};

SegmentBuilder with_root(uint32_t children) {
  SegmentBuilder builder(kVersion);
  builder.add({.mode = S_IFDIR | 0755, .first_child = 1, .child_count = children});
  return builder;
}

Buffer with_one(const NewEntry& entry) {
  SegmentBuilder builder = with_root(1);
  builder.add(entry);
  return builder.finish();
}

}  // namespace

TEST_CASE("a segment gives back every attribute") {
  for_all([](uint32_t uid, uint32_t gid, int64_t seconds) {
    const std::string target = "to " + std::to_string(uid);
    const auto nanoseconds = static_cast<long>(any_between(0, 1'000'000'000));
    const auto mode = static_cast<uint32_t>(S_IFLNK | any_between(0, 010000));
    const Segment segment = must(Segment::open(with_one({.name = "\xff name",
                                                         .link_target = target,
                                                         .mode = mode,
                                                         .uid = uid,
                                                         .gid = gid,
                                                         .mtime = {seconds, nanoseconds},
                                                         .inode = 1}),
                                               kVersion, 0));
    const wire::Entry& entry = segment.at(1);
    RC_ASSERT(segment.name(entry) == "\xff name" && segment.link_target(entry) == target);
    RC_ASSERT(segment.owner(entry).uid() == uid && segment.owner(entry).gid() == gid);
    RC_ASSERT(entry.mode() == mode && entry.mtime_s() == seconds &&
              entry.mtime_ns() == nanoseconds);
  });
}

TEST_CASE("every byte of a file is located where it was put") {
  for_all([] {
    using Place = std::pair<Id, uint32_t>;
    const auto files = static_cast<uint32_t>(any_between(1, 20));
    SegmentBuilder builder = with_root(files);
    std::vector<std::vector<Place>> expected(files + 1);
    Place next{{0, 1}, 0};
    for (uint32_t position = 1; position <= files; ++position) {
      const size_t size = any_between(1, 60);
      builder.add({.name = "f", .mode = S_IFREG, .size = size, .inode = position});
      for (auto& places = expected[position]; places.size() < size;) {
        if (const size_t move = any_between(0, 4); move == 0) {
          next = {{0, any_between(1, 4)}, static_cast<uint32_t>(any_between(0, 9000))};
        } else if (move == 1) {
          next.second += static_cast<uint32_t>(any_between(0, 5000));
        }
        const auto length = static_cast<uint32_t>(any_between(1, size - places.size() + 1));
        builder.add_data(next.first, next.second, length);
        for (uint32_t i = 0; i < length; ++i, ++next.second) {
          places.push_back(next);
        }
      }
    }
    const Segment segment = must(Segment::open(builder.finish(), kVersion, 0));
    for (uint32_t position = 1; position <= files; ++position) {
      const wire::Entry& entry = segment.at(position);
      const size_t skip = any_between(0, entry.size());
      std::vector<Place> found(expected[position].begin(),
                               expected[position].begin() + static_cast<ptrdiff_t>(skip));
      for (const BlobPiece& piece :
           segment.locate(entry.data() + skip, entry.data() + entry.size())) {
        for (uint32_t i = 0; i < piece.length; ++i) {
          found.emplace_back(segment.blob(piece.blob), piece.offset + i);
        }
      }
      RC_ASSERT(std::ranges::equal(found, expected[position]));
    }
  });
}

TEST_CASE("siblings sort as their paths do") {
  for_all([](bool left_is_directory, bool right_is_directory) {
    const auto name = rc::gen::nonEmpty(rc::gen::resize(
        3, rc::gen::container<std::string>(rc::gen::element('a', '.', '0', '\xe9'))));
    const std::string left = *name;
    const std::string right = *name;
    const auto by_path =
        left + (left_is_directory ? "/" : "") <=> right + (right_is_directory ? "/" : "");
    RC_ASSERT(static_cast<bool>(
        compare_siblings(left, left_is_directory, right, right_is_directory) == by_path));
  });
}

TEST_CASE("a damaged or misplaced segment is refused") {
  const Buffer bytes = with_one({.name = "file", .mode = S_IFREG, .inode = 1});
  must(Segment::open(bytes, kVersion, 0));
  CHECK(error_of(Segment::open(bytes, kVersion, 1)).code == Errc::damaged);
  CHECK(error_of(Segment::open(bytes, {9, 9}, 0)).code == Errc::damaged);
  for (uint8_t& byte : bytes.bytes()) {
    byte ^= 4U;
    CHECK(error_of(Segment::open(bytes, kVersion, 0)).code == Errc::damaged);
    byte ^= 4U;
  }
}

TEST_CASE("a segment whose entries could lead a reader astray is refused") {
  for (const char* name : {"", ".", "..", "a/b"}) {
    CHECK_FALSE(Segment::open(with_one({.name = name, .mode = S_IFREG, .inode = 1}), kVersion, 0));
  }
  CHECK_FALSE(
      Segment::open(with_one({.name = "device", .mode = S_IFCHR, .inode = 1}), kVersion, 0));
  CHECK_FALSE(
      Segment::open(with_one({.name = "loop", .mode = S_IFDIR, .first_child = 1, .child_count = 1}),
                    kVersion, 0));
}

TEST_CASE("a segment of a newer format is refused by name") {
  const Buffer bytes = with_root(0).finish();
  const MutableBytes all = bytes.bytes();
  copy_bytes(memory_of(SegmentTrailer{.format = 4}), all.last(sizeof(SegmentTrailer)));
  copy_bytes(memory_of(placed_crc32c(kVersion, 0, all.first(all.size() - 4))), all.last(4));
  CHECK(mentions(error_of(Segment::open(bytes, kVersion, 0)), "format 4"));
}

TEST_CASE("only well-formed names of datasets and versions are taken") {
  for (const char* text : {"a", "_", "0", "ImageNet-1k_v2.0", "a@1", "a@10"}) {
    CHECK(must(VersionName::parse(text)).text() == text);
  }
  for (const char* text : {"", ".a", "-a", "a/b", "a b", "é", "@1", "a@", "a@0", "a@01", "a@1@2"}) {
    CHECK(error_of(VersionName::parse(text)).code == Errc::invalid);
  }
  CHECK_FALSE(check_dataset_name(std::string(kMaxDatasetNameBytes + 1, 'a')));
}

}  // namespace stokefs
