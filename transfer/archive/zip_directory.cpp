#include "transfer/archive/zip_directory.h"

#include <algorithm>

namespace stokefs {
namespace {

// Sizes and offsets are those of PKWARE's APPNOTE.TXT, section 4.3.
constexpr size_t kEndBytes = 22;
constexpr size_t kLocatorBytes = 20;
constexpr size_t kEnd64Bytes = 56;
constexpr size_t kRecordBytes = 46;
constexpr size_t kLocalHeaderBytes = 30;
constexpr uint8_t kUnix = 3;
constexpr uint16_t kDeflate64 = 9;
constexpr uint16_t kEncryptedFlag = 1;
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

// The records at a zip's end.
struct End {
  size_t at = 0;  // In the tail; where the directory ends.
  uint64_t members = 0;
  uint64_t directory_bytes = 0;
  uint64_t directory_offset = 0;
  bool is_split = false;

  static Result<End> find(Bytes tail) {
    const std::string_view text = text_of(tail);
    const size_t at = text.rfind("PK\5\6", minus_or_zero(tail.size(), kEndBytes));
    if (tail.size() < kEndBytes || at == std::string_view::npos) {
      return no_directory();
    }
    if (at < kLocatorBytes + kEnd64Bytes ||
        !text.substr(at - kLocatorBytes).starts_with("PK\6\7")) {
      return End{at, field<uint16_t>(tail, at + 10), field<uint32_t>(tail, at + 12),
                 field<uint32_t>(tail, at + 16), field<uint16_t>(tail, at + 4) % UINT16_MAX != 0};
    }
    const size_t wide = text.rfind("PK\6\6", at - kLocatorBytes - kEnd64Bytes);
    if (wide == std::string_view::npos) {
      return no_directory();
    }
    return End{wide, field<uint64_t>(tail, wide + 32), field<uint64_t>(tail, wide + 40),
               field<uint64_t>(tail, wide + 48), field<uint32_t>(tail, wide + 16) != 0};
  }
};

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
  ZipRecord record{.piece = field<uint16_t>(head, 34),
                   .offset = field<uint32_t>(head, 42),
                   .crc = field<uint32_t>(head, 16),
                   .unix_mode = head[5] == kUnix ? field<uint16_t>(head, 40) : 0U,
                   .is_deflate64 = field<uint16_t>(head, 10) == kDeflate64 &&
                                   (field<uint16_t>(head, 8) & kEncryptedFlag) == 0,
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

// Some writers let a count of 16 bits wrap round.
Result<void> check_zip_count(Bytes tail, uint64_t members) {
  const uint64_t said = TRY(End::find(tail)).members;
  if (said != members && said != members % (UINT16_MAX + 1) &&
      (said != UINT16_MAX || members < said)) {
    return fail(Errc::damaged, "it should have {} members, and has {}", said, members);
  }
  return {};
}

Result<std::deque<ZipRecord>> read_zip_directory(FileStream& file) {
  const std::string_view head = text_of(TRY(file.peek(4)));
  const bool has_prefix = !head.starts_with("PK\3\4");
  const bool has_first_piece = head.starts_with(kSplitZipMagic);
  const uint64_t tail_start = minus_or_zero(file.size(), kZipTailBytes);
  file.seek(tail_start);
  const Bytes seen = TRY(take_exactly(file, file.size() - tail_start));
  const std::vector<uint8_t> tail(seen.begin(), seen.end());
  const End found = TRY(End::find(tail));
  if (found.is_split && !has_first_piece) {
    return fail(
        Errc::unsupported,
        "it is one piece of a split zip.\nGive each of its pieces as a source, with --unpack.");
  }
  const uint64_t end = tail_start + found.at;
  // Offsets may leave out a program in front. Without one, this is the end of a zip within a zip
  // that has been cut off.
  if (found.directory_bytes > end ||
      (!has_prefix && found.directory_offset != end - found.directory_bytes)) {
    return no_directory();
  }
  std::deque<ZipRecord> records;
  for (file.seek(end - found.directory_bytes); file.position() < end;) {
    ZipRecord& record = records.emplace_back(TRY(read_record(file)));
    if (!found.is_split) {
      record.piece = 0;
      record.offset += end - found.directory_bytes - found.directory_offset;
    }
  }
  TRY(check_zip_count(tail, records.size()));
  const auto place = [](const ZipRecord& each) { return std::pair(each.piece, each.offset); };
  std::ranges::sort(records, {}, place);
  if (std::ranges::adjacent_find(records, {}, place) != records.end()) {
    return fail(Errc::damaged, "several members share the same bytes");
  }
  file.seek(0);
  return records;
}

Result<void> seek_to_data(FileStream& file, const ZipRecord& record) {
  file.seek(record.offset);
  const Bytes head = TRY(take_exactly(file, kLocalHeaderBytes, "PK\3\4"));
  file.seek(file.position() + field<uint16_t>(head, 26) + field<uint16_t>(head, 28));
  return {};
}

}  // namespace stokefs
