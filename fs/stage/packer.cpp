#include "fs/stage/packer.h"

#include <algorithm>

#include "meta/segment_builder.h"

namespace stokefs {
namespace {

constexpr size_t kPartsPerBlob = 8192;

// From this size on a file starts on a block, so that reading one of its pages fetches one block.
constexpr uint64_t kAlignedFileBytes = 256 * kKiB;

class Packer {
 public:
  Packer(Listing& listing, const Id& version, PackSink& sink)
      : listing_(listing), sink_(sink), builder_(version), ranks_(listing.directories.size()) {}

  Result<std::vector<uint32_t>> run() {
    TRY(add(TRY(listing_.entries.pop()), 0));
    // Directories in the order in which their children were listed.
    std::vector<uint32_t> order(listing_.directories.size());
    std::ranges::generate(order, [next = 0U]() mutable { return next++; });
    std::erase_if(order,
                  [&](uint32_t each) { return listing_.directories[each].child_count == 0; });
    std::ranges::sort(order, {},
                      [&](uint32_t each) { return listing_.directories[each].first_child; });
    for (const uint32_t number : order) {
      uint32_t rank = ranks_[number];
      for (uint32_t i = 0; i < listing_.directories[number].child_count; ++i) {
        rank += TRY(add(TRY(listing_.entries.pop()), rank));
      }
    }
    TRY(sink_.add_segment(builder_.finish()));
    if (!plan_.parts.empty()) {
      TRY(sink_.add_blob(std::move(plan_)));
    }
    return builder_.starts();
  }

 private:
  // Gives the number of regular files at or below the entry.
  Result<uint32_t> add(const ListedEntry& listed, uint32_t rank) {
    if (builder_.full()) {
      TRY(sink_.add_segment(builder_.finish()));
    }
    const ListedEntry::Facts& facts = listed.facts;
    const uint32_t position = builder_.next_position();
    NewEntry entry{.name = listed.name,
                   .link_target = listed.link_target,
                   .mode = facts.mode,
                   .uid = facts.uid,
                   .gid = facts.gid,
                   .mtime = {.tv_sec = facts.stamp.mtime_s, .tv_nsec = facts.stamp.mtime_ns},
                   .size = facts.stamp.size,
                   .inode = position,
                   .rank = rank,
                   .files = S_ISREG(facts.mode) ? 1U : 0U};
    if (S_ISDIR(facts.mode)) {
      const ListedDirectory& directory = listing_.directories[facts.group];
      entry.size = directory.bytes;
      entry.links = 2 + directory.subdirectories;
      entry.inode = listing_.directories[directory.parent].position;
      entry.files = directory.files;
      entry.first_child = directory.first_child;
      entry.child_count = directory.child_count;
      ranks_[facts.group] = rank;
    } else if (facts.group != ListedEntry::kNoGroup) {
      entry.links = listing_.link_groups[facts.group].links;
      entry.inode = listing_.link_groups[facts.group].first_position;
    }
    builder_.add(entry);
    if (S_ISREG(facts.mode) && entry.inode == position) {
      TRY(add_data(listed));
    }
    return entry.files;
  }

  Result<void> add_data(const ListedEntry& file) {
    const uint64_t size = file.facts.stamp.size;
    const uint64_t alignment = size >= kAlignedFileBytes ? kBlockBytes : 1;
    uint64_t done = 0;
    do {
      if (round_up(plan_.length, alignment) == kMaxBlobBytes ||
          plan_.parts.size() == kPartsPerBlob) {
        TRY(sink_.add_blob(std::exchange(plan_, {})));
      }
      const auto offset = static_cast<uint32_t>(round_up(plan_.length, alignment));
      const auto length = static_cast<uint32_t>(std::min(size - done, kMaxBlobBytes - offset));
      plan_.parts.push_back({.folder = &listing_.folders[file.facts.folder],
                             .name = file.name,
                             .stamp = file.facts.stamp,
                             .file_offset = done,
                             .blob_offset = offset,
                             .length = length});
      plan_.length = offset + length;
      if (length > 0) {
        builder_.add_data(plan_.blob, offset, length);
      }
      done += length;
    } while (done < size);
    return {};
  }

  Listing& listing_;
  PackSink& sink_;
  SegmentBuilder builder_;
  BlobPlan plan_;
  std::vector<uint32_t> ranks_;  // Beside the listing's directories.
};

}  // namespace

Result<std::vector<uint32_t>> pack(Listing& listing, const Id& version, PackSink& sink) {
  return Packer(listing, version, sink).run();
}

uint64_t least_stored_bytes(const Listing& listing) {
  const uint64_t rest = listing.data_bytes % kMaxBlobBytes;
  return (listing.data_bytes / kMaxBlobBytes * stored_size(kMaxBlobBytes)) +
         (rest > 0 ? stored_size(rest) : 0);
}

}  // namespace stokefs
