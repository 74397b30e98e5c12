#include "fs/archive/zip_directory.h"

#include <algorithm>

namespace stokefs {
namespace {

// Sizes and offsets are those of PKWARE's APPNOTE.TXT, section 4.3.
constexpr size_t kEndBytes = 22;
constexpr size_t kLocatorBytes = 20;
constexpr size_t kEnd64Bytes = 56;
constexpr size_t kRecordBytes = 46;
constexpr size_t kMaxCommentBytes = 65535;
constexpr uint8_t kUnix = 3;
constexpr uint16_t kUtf8Flag = 1U << 11U;

Error no_directory() {
  return fail(Errc::damaged, "the directory at the zip's end is missing or malformed");
}

template <class Number>
Number field(Bytes record, size_t offset) {
  return load<Number>(record.subspan(offset));
}

Result<Bytes> take_exactly(FileStream& file, size_t count, std::string_view signature = {}) {
  const Bytes bytes = TRY(file.take(count));
  if (bytes.size() < count || !text_of(bytes).starts_with(signature)) {
    return no_directory();
  }
  return bytes;
}

// Gives where the directory begins and ends. Offsets within it may leave out a prefix of the file.
Result<std::pair<uint64_t, uint64_t>> find_directory(FileStream& file) {
  const uint64_t tail_start =
      minus_or_zero(file.size(), kLocatorBytes + kEndBytes + kMaxCommentBytes);
  file.seek(tail_start);
  const Bytes tail = TRY(take_exactly(file, file.size() - tail_start));
  const size_t at = text_of(tail).rfind("PK\5\6", minus_or_zero(tail.size(), kEndBytes));
  if (tail.size() < kEndBytes || at == std::string_view::npos) {
    return no_directory();
  }
  if (field<uint16_t>(tail, at + 4) % UINT16_MAX != 0) {
    return fail(Errc::unsupported, "it is one piece of a split zip.\nJoin the pieces first.");
  }
  uint64_t end = tail_start + at;
  uint64_t size = field<uint32_t>(tail, at + 12);
  if (at >= kLocatorBytes && text_of(tail).substr(at - kLocatorBytes).starts_with("PK\6\7")) {
    end = field<uint64_t>(tail, at - kLocatorBytes + 8);
    file.seek(end);
    size = field<uint64_t>(TRY(take_exactly(file, kEnd64Bytes, "PK\6\6")), 40);
  }
  if (size > end) {
    return no_directory();
  }
  return std::pair(end - size, end);
}

// The zip64 field has only those of the sizes and the offset that did not fit.
Result<uint64_t> wide_offset(Bytes extra, size_t skipped_bytes) {
  while (extra.size() >= 4) {
    const size_t length = std::min<size_t>(field<uint16_t>(extra, 2), extra.size() - 4);
    if (field<uint16_t>(extra, 0) == 1 && length >= skipped_bytes + sizeof(uint64_t)) {
      return field<uint64_t>(extra, 4 + skipped_bytes);
    }
    extra = extra.subspan(4 + length);
  }
  return no_directory();
}

Result<ZipRecord> read_record(FileStream& file) {
  const Bytes head = TRY(take_exactly(file, kRecordBytes, "PK\1\2"));
  ZipRecord record{.offset = field<uint32_t>(head, 42),
                   .crc = field<uint32_t>(head, 16),
                   .has_unix_mode = head[5] == kUnix && field<uint16_t>(head, 40) != 0,
                   .is_utf8 = (field<uint16_t>(head, 8) & kUtf8Flag) != 0};
  const size_t wide_sizes = (field<uint32_t>(head, 20) == UINT32_MAX ? 1 : 0) +
                            (field<uint32_t>(head, 24) == UINT32_MAX ? 1 : 0);
  const size_t name_bytes = field<uint16_t>(head, 28);
  const size_t extra_bytes = field<uint16_t>(head, 30);
  const Bytes rest = TRY(take_exactly(file, name_bytes + extra_bytes + field<uint16_t>(head, 32)));
  record.name = text_of(rest.first(name_bytes));
  if (record.offset == UINT32_MAX) {
    record.offset =
        TRY(wide_offset(rest.subspan(name_bytes, extra_bytes), wide_sizes * sizeof(uint64_t)));
  }
  return record;
}

}  // namespace

Result<std::deque<ZipRecord>> read_zip_directory(FileStream& file) {
  const auto [begin, end] = TRY(find_directory(file));
  std::deque<ZipRecord> records;
  for (file.seek(begin); file.position() < end;) {
    records.push_back(TRY(read_record(file)));
  }
  std::ranges::sort(records, {}, &ZipRecord::offset);
  if (const auto twin = std::ranges::adjacent_find(records, {}, &ZipRecord::offset);
      twin != records.end()) {
    return fail(Errc::damaged, "several members share the same bytes");
  }
  file.seek(0);
  return records;
}

}  // namespace stokefs
