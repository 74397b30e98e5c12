#include "meta/protocol/segment.h"

#include <algorithm>

#include "core/checksum.h"
#include "transport/common/codec.h"

namespace stokefs {
namespace {

constexpr uint64_t kMaxStreamBytes = uint64_t{1} << 62U;
constexpr uint32_t kMaxSegmentEntries = 65536;

// Those of a wire::Entry as it lies in memory.
constexpr std::array<uint32_t, kEntryFields> kFlatWidths{8, 8, 8, 4, 4, 4, 4, 4, 4, 2, 2, 2, 2};

uint64_t mask_of(uint32_t width) {
  return width == sizeof(uint64_t) ? UINT64_MAX : (uint64_t{1} << (8 * width)) - 1;
}

template <class Element>
std::span<const Element> span_of(const flatbuffers::Vector<const Element*>* vector) {
  if (vector == nullptr) {
    return {};
  }
  return {reinterpret_cast<const Element*>(vector->Data()), vector->size()};
}

bool is_file_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes && name != "." && name != ".." &&
         std::ranges::none_of(name, [](char c) { return c == '/' || c == '\0'; });
}

}  // namespace

std::strong_ordering compare_siblings(std::string_view left, bool left_is_directory,
                                      std::string_view right, bool right_is_directory) {
  const size_t shared = std::min(left.size(), right.size());
  if (const auto order = left.substr(0, shared) <=> right.substr(0, shared); std::is_neq(order)) {
    return order;
  }
  const auto next = [shared](std::string_view name, bool directory) -> int {
    if (name.size() > shared) {
      return static_cast<unsigned char>(name[shared]);
    }
    return directory ? '/' : -1;
  };
  return next(left, left_is_directory) <=> next(right, right_is_directory);
}

Result<Segment> Segment::open(Buffer bytes, const Id& version, uint32_t number) {
  Segment segment = TRY(reopen(std::move(bytes), version, number));
  if (!segment.is_sound()) {
    return fail(Errc::damaged, "segment {} of the index is damaged", number);
  }
  return segment;
}

bool Segment::take_rows(const wire::IndexSegment& table) {
  if (const auto* entries = table.entries()) {
    count_ = entries->size();
    row_bytes_ = sizeof(wire::Entry);
    rows_ = entries->Data();
    for (uint32_t i = 0, offset = 0; i < kEntryFields; offset += kFlatWidths.at(i++)) {
      fields_.at(i) = {.mask = mask_of(kFlatWidths.at(i)), .offset = offset};
    }
    return true;
  }
  const std::span<const wire::Column> columns = span_of(table.columns());
  count_ = table.count();
  row_bytes_ = table.row_bytes();
  if (columns.size() != kEntryFields || table.rows() == nullptr ||
      table.rows()->size() < count_ * row_bytes_) {
    return false;
  }
  rows_ = table.rows()->data();
  for (size_t i = 0; const wire::Column& column : columns) {
    if (column.width() > sizeof(uint64_t) ||
        uint64_t{column.offset()} + column.width() > row_bytes_) {
      return false;
    }
    fields_.at(i++) = {column.base(), column.step(), mask_of(column.width()), column.offset()};
  }
  return true;
}

Result<Segment> Segment::reopen(Buffer bytes, const Id& version, uint32_t number) {
  Error damaged = fail(Errc::damaged, "segment {} of the index is damaged", number);
  const Bytes all = bytes.bytes();
  if (all.size() < sizeof(SegmentTrailer)) {
    return damaged;
  }
  const auto trailer = load<SegmentTrailer>(all.last(sizeof(SegmentTrailer)));
  if (trailer.crc != placed_crc32c(version, number, all.first(all.size() - sizeof(trailer.crc)))) {
    return damaged;
  }
  if (trailer.format < kFirstIndexFormat || trailer.format > kIndexFormat) {
    return fail(Errc::unsupported,
                "the index has format {} and this release reads format {}.\nUpgrade StokeFS.",
                trailer.format, kIndexFormat);
  }
  const auto* table = verified_root<wire::IndexSegment>(all.first(all.size() - sizeof(trailer)));
  if (table == nullptr || !is_aligned(table->entries()) || !is_aligned(table->extents()) ||
      !is_aligned(table->columns())) {
    return damaged;
  }
  Segment segment;
  segment.bytes_ = std::move(bytes);
  segment.first_ = table->first();
  segment.stream_end_ = table->stream_end();
  segment.owners_ = span_of(table->owners());
  segment.blobs_ = span_of(table->blobs());
  segment.extents_ = span_of(table->extents());
  if (const auto* names = table->names()) {
    segment.names_ = text_of({names->data(), names->size()});
  }
  if (table->xattrs() != nullptr && table->xattr_ends() != nullptr) {
    segment.xattrs_ = text_of({table->xattrs()->data(), table->xattrs()->size()});
    segment.xattr_ends_ = {table->xattr_ends()->data(), table->xattr_ends()->size()};
  }
  if (!segment.take_rows(*table)) {
    return damaged;
  }
  return segment;
}

bool Segment::extents_are_sound() const {
  for (size_t i = 0; i < extents_.size(); ++i) {
    const wire::Extent& extent = extents_[i];
    const uint64_t end = i + 1 < extents_.size() ? extents_[i + 1].start() : stream_end_;
    if (extent.blob() >= blobs_.size() || end <= extent.start() ||
        end - extent.start() > UINT32_MAX - extent.offset()) {
      return false;
    }
  }
  return stream_end_ <= kMaxStreamBytes;
}

bool Segment::entry_is_sound(uint32_t position) const {
  const wire::Entry& entry = at(position);
  const uint64_t target_bytes = is_link(entry) ? entry.size() : 0;
  if (target_bytes > kMaxLinkTargetBytes || entry.owner() >= owners_.size() ||
      entry.xattrs() > xattr_ends_.size() ||
      uint64_t{entry.name_offset()} + entry.name_length() + target_bytes > names_.size() ||
      entry.mtime_ns() >= 1'000'000'000 || entry.inode() > position) {
    return false;
  }
  if (position == 0 ? !is_directory(entry) : !is_file_name(name(entry))) {
    return false;
  }
  if (is_directory(entry)) {
    // Children come after their directory, so no walk can go round in a circle.
    return first_child(entry) > position &&
           uint64_t{first_child(entry)} + child_count(entry) <= kMaxEntries;
  }
  return is_link(entry) || (is_file(entry) && entry.size() <= kMaxFileBytes);
}

bool Segment::is_sound() const {
  if (count_ == 0 || count_ > kMaxSegmentEntries || first_ + uint64_t{count_} > kMaxEntries ||
      !extents_are_sound() || !std::ranges::is_sorted(xattr_ends_) ||
      (!xattr_ends_.empty() && xattr_ends_.back() > xattrs_.size())) {
    return false;
  }
  uint64_t free_from = extents_.empty() ? stream_end_ : extents_.front().start();
  for (uint32_t position = first(); position < end(); ++position) {
    if (!entry_is_sound(position)) {
      return false;
    }
    if (const wire::Entry& entry = at(position); has_data(position)) {
      if (entry.data() < free_from || entry.size() > minus_or_zero(stream_end_, entry.data())) {
        return false;
      }
      free_from = entry.data() + entry.size();
    }
  }
  return true;
}

std::string_view Segment::name(const wire::Entry& entry) const {
  return names_.substr(entry.name_offset(), entry.name_length());
}

std::string_view Segment::link_target(const wire::Entry& entry) const {
  return names_.substr(size_t{entry.name_offset()} + entry.name_length(), entry.size());
}

const wire::Owner& Segment::owner(const wire::Entry& entry) const {
  return owners_[entry.owner()];
}

std::string_view Segment::xattrs(const wire::Entry& entry) const {
  const size_t number = entry.xattrs();
  if (number == 0) {
    return {};
  }
  return xattrs_.substr(0, xattr_ends_[number - 1])
      .substr(number == 1 ? 0 : xattr_ends_[number - 2]);
}

bool Segment::is_hole(uint64_t begin, uint64_t end) const {
  return std::ranges::all_of(locate(begin, end),
                             [this](const BlobPiece& piece) { return blob(piece.blob).empty(); });
}

std::vector<BlobPiece> Segment::locate(uint64_t begin, uint64_t end) const {
  auto next = std::ranges::upper_bound(extents_, begin, {}, &wire::Extent::start);
  STOKEFS_CHECK(next != extents_.begin() && end <= stream_end_);
  std::vector<BlobPiece> pieces;
  for (; begin < end; ++next) {
    const wire::Extent& extent = *std::prev(next);
    const uint64_t stop = next == extents_.end() ? end : std::min(end, next->start());
    pieces.push_back({.blob = extent.blob(),
                      .offset = static_cast<uint32_t>(extent.offset() + begin - extent.start()),
                      .length = static_cast<uint32_t>(stop - begin)});
    begin = stop;
    if (next == extents_.end()) {
      break;
    }
  }
  return pieces;
}

}  // namespace stokefs
