#include "meta/protocol/segment_packing.h"

#include <algorithm>

#include "core/checksum.h"

namespace stokefs {
namespace {

using Values = std::vector<uint64_t>;

std::array<uint64_t, kEntryFields> fields_of(const wire::Entry& entry) {
  return {entry.size(),        entry.data(),        static_cast<uint64_t>(entry.mtime_s()),
          entry.mtime_ns(),    entry.name_offset(), entry.links(),
          entry.inode(),       entry.rank(),        entry.files(),
          entry.name_length(), entry.mode(),        entry.owner(),
          entry.xattrs()};
}

wire::Column column_with_step(const Values& values, uint64_t step, uint32_t offset) {
  int64_t least = 0;
  int64_t most = 0;
  for (uint64_t i = 0; i < values.size(); ++i) {
    const auto from_line = static_cast<int64_t>(values[i] - values[0] - (i * step));
    least = std::min(least, from_line);
    most = std::max(most, from_line);
  }
  const uint64_t spread = static_cast<uint64_t>(most) - static_cast<uint64_t>(least);
  return {values[0] + static_cast<uint64_t>(least), step, offset,
          static_cast<uint32_t>(divide_up(std::bit_width(spread), 8))};
}

// Offsets and ranks grow about evenly, and most other fields hardly vary.
wire::Column column_for(const Values& values, uint32_t offset) {
  const uint64_t slope =
      minus_or_zero(values.back(), values.front()) / std::max<size_t>(values.size() - 1, 1);
  const wire::Column level = column_with_step(values, 0, offset);
  const wire::Column sloping = column_with_step(values, slope, offset);
  return sloping.width() < level.width() ? sloping : level;
}

void make_rows(wire::IndexSegmentData& table) {
  std::array<Values, kEntryFields> fields;
  for (const wire::Entry& entry : table.entries) {
    for (size_t i = 0; const uint64_t value : fields_of(entry)) {
      fields.at(i++).push_back(value);
    }
  }
  table.count = static_cast<uint32_t>(std::exchange(table.entries, {}).size());
  for (const Values& values : fields) {
    table.row_bytes += table.columns.emplace_back(column_for(values, table.row_bytes)).width();
  }
  table.rows.resize(std::max<size_t>(size_t{table.count} * table.row_bytes, 1));
  for (size_t field = 0; field < kEntryFields; ++field) {
    const wire::Column& column = table.columns[field];
    for (uint64_t i = 0; i < table.count && column.width() > 0; ++i) {
      const uint64_t rest = fields.at(field)[i] - column.base() - (i * column.step());
      copy_bytes(memory_of(rest).first(column.width()),
                 std::span(table.rows).subspan((i * table.row_bytes) + column.offset()));
    }
  }
}

}  // namespace

Buffer pack_segment(wire::IndexSegmentData table, const Id& version, uint32_t number) {
  if (!table.entries.empty()) {
    make_rows(table);
  }
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(wire::IndexSegment::Pack(builder, &table));
  Buffer bytes(builder.GetSize() + sizeof(SegmentTrailer));
  const MutableBytes all = bytes.bytes();
  copy_bytes({builder.GetBufferPointer(), builder.GetSize()}, all);
  copy_bytes(memory_of(SegmentTrailer()), all.last(sizeof(SegmentTrailer)));
  const uint32_t crc = placed_crc32c(version, number, all.first(all.size() - sizeof(uint32_t)));
  copy_bytes(memory_of(crc), all.last(sizeof(crc)));
  return bytes;
}

Buffer repack_segment(const Segment& segment, const Id& version, uint32_t number) {
  wire::IndexSegmentData table;
  flatbuffers::GetRoot<wire::IndexSegment>(segment.bytes().data())->UnPackTo(&table);
  return pack_segment(std::move(table), version, number);
}

}  // namespace stokefs
