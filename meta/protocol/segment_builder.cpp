#include "meta/protocol/segment_builder.h"

#include "meta/protocol/segment_packing.h"

namespace stokefs {
namespace {

constexpr size_t kEntriesPerSegment = 2048;
constexpr size_t kNameBytesPerSegment = 256 * kKiB;
constexpr size_t kBlobsPerSegment = 1024;

// A smaller gap between two files of one blob stays in the stream, which saves an extent.
constexpr uint64_t kMaxGapBytes = 4 * kKiB;

wire::Entry with_data(const wire::Entry& entry, uint64_t data) {
  return {entry.size(),  data,          entry.mtime_s(), entry.mtime_ns(), entry.name_offset(),
          entry.links(), entry.inode(), entry.rank(),    entry.files(),    entry.name_length(),
          entry.mode(),  entry.owner(), entry.xattrs()};
}

}  // namespace

uint16_t SegmentBuilder::number_of(std::string_view xattrs) {
  if (xattrs.empty()) {
    return 0;
  }
  const auto [known, is_new] = xattr_numbers_.try_emplace(
      std::string(xattrs), static_cast<uint16_t>(xattr_ends_.size() + 1));
  if (is_new) {
    xattr_ends_.push_back(static_cast<uint32_t>(xattrs_.append(xattrs).size()));
  }
  return known->second;
}

void SegmentBuilder::add(const NewEntry& entry) {
  STOKEFS_CHECK(!awaiting_data_ && next_position_ < kMaxEntries);
  const auto [owner, is_new] =
      owner_numbers_.try_emplace({entry.uid, entry.gid}, static_cast<uint16_t>(owners_.size()));
  if (is_new) {
    owners_.emplace_back(entry.uid, entry.gid);
  }
  const uint64_t size = S_ISLNK(entry.mode) ? entry.link_target.size() : entry.size;
  entries_.emplace_back(size, entry.first_child | uint64_t{entry.child_count} << 32U,
                        entry.mtime.tv_sec, static_cast<uint32_t>(entry.mtime.tv_nsec),
                        static_cast<uint32_t>(names_.size()), entry.links, entry.inode, entry.rank,
                        entry.files, static_cast<uint16_t>(entry.name.size()),
                        static_cast<uint16_t>(entry.mode), owner->second, number_of(entry.xattrs));
  names_.append(entry.name).append(entry.link_target);
  awaiting_data_ = S_ISREG(entry.mode) && size > 0 && entry.inode == next_position_;
  ++next_position_;
}

void SegmentBuilder::add_data(const Id& blob, uint32_t offset, uint32_t length) {
  const auto [known, is_new] =
      blob_numbers_.try_emplace(blob, static_cast<uint32_t>(blobs_.size()));
  const bool same_blob = !is_new && extents_.back().blob() == known->second;
  const uint64_t reached =
      same_blob ? extents_.back().offset() + stream_end_ - extents_.back().start() : 0;
  if (same_blob && offset >= reached && offset - reached <= (awaiting_data_ ? kMaxGapBytes : 0)) {
    stream_end_ += offset - reached;
  } else {
    if (is_new) {
      blobs_.push_back(blob);
    }
    extents_.emplace_back(stream_end_, known->second, offset);
  }
  if (std::exchange(awaiting_data_, false)) {
    entries_.back() = with_data(entries_.back(), stream_end_);
  }
  stream_end_ += length;
}

void SegmentBuilder::add_hole(uint32_t length) {
  const bool follows_hole = !extents_.empty() && blobs_[extents_.back().blob()].empty();
  const uint64_t so_far = follows_hole ? stream_end_ - extents_.back().start() : 0;
  add_data({}, static_cast<uint32_t>(so_far + length < kGiB ? so_far : 0), length);
}

bool SegmentBuilder::full() const {
  return entries_.size() >= kEntriesPerSegment ||
         names_.size() + xattrs_.size() >= kNameBytesPerSegment ||
         blobs_.size() >= kBlobsPerSegment;
}

Buffer SegmentBuilder::finish() {
  STOKEFS_CHECK(!empty() && !awaiting_data_);
  const auto first = static_cast<uint32_t>(next_position_ - entries_.size());
  wire::IndexSegmentData table{.first = first,
                               .entries = entries_,
                               .names = {names_.begin(), names_.end()},
                               .owners = owners_,
                               .blobs = blobs_,
                               .extents = extents_,
                               .stream_end = stream_end_,
                               .xattrs = {xattrs_.begin(), xattrs_.end()},
                               .xattr_ends = xattr_ends_};
  Buffer bytes = pack_segment(std::move(table), version_, static_cast<uint32_t>(starts_.size()));
  starts_.push_back(first);
  entries_.clear();
  names_.clear();
  owners_.clear();
  owner_numbers_.clear();
  xattrs_.clear();
  xattr_ends_.clear();
  xattr_numbers_.clear();
  blobs_.clear();
  blob_numbers_.clear();
  extents_.clear();
  stream_end_ = 0;
  return bytes;
}

}  // namespace stokefs
