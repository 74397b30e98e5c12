#include "transfer/archive/zip_directory.h"

#include <sys/stat.h>

#include <algorithm>

namespace stokefs {
namespace {

// Sizes and offsets are those of PKWARE's APPNOTE.TXT, section 4.3.
constexpr size_t kEndBytes = 22;
constexpr size_t kLocatorBytes = 20;
constexpr size_t kEnd64Bytes = 56;
constexpr size_t kRecordBytes = 46;
constexpr size_t kLocalHeaderBytes = 30;
constexpr size_t kZipTailBytes = 65 * kKiB;  // Which hold the records that end a zip.
constexpr size_t kMaxStreamedDirectoryBytes = kGiB;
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
Result<uint64_t> wide_field(Bytes extra, size_t skipped_bytes) {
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
                   .packed_bytes = field<uint32_t>(head, 20),
                   .crc = field<uint32_t>(head, 16),
                   .unix_mode = head[5] == kUnix ? field<uint16_t>(head, 40) : 0U,
                   .is_deflate64 = field<uint16_t>(head, 10) == kDeflate64 &&
                                   (field<uint16_t>(head, 8) & kEncryptedFlag) == 0,
                   .is_utf8 = (field<uint16_t>(head, 8) & kUtf8Flag) != 0};
  size_t skipped_bytes = field<uint32_t>(head, 24) == UINT32_MAX ? sizeof(uint64_t) : 0;
  const size_t name_bytes = field<uint16_t>(head, 28);
  const size_t extra_bytes = field<uint16_t>(head, 30);
  const Bytes rest = TRY(take_exactly(file, name_bytes + extra_bytes + field<uint16_t>(head, 32)));
  record.name = text_of(rest.first(name_bytes));
  for (uint64_t* number : {&record.packed_bytes, &record.offset}) {
    if (*number == UINT32_MAX) {
      *number = TRY(wide_field(rest.subspan(name_bytes, extra_bytes), skipped_bytes));
      skipped_bytes += sizeof(uint64_t);
    }
  }
  return record;
}

// Some writers let a count of 16 bits wrap round.
Result<void> check_zip_count(Bytes tail, uint64_t members) {
  const uint64_t said = TRY(End::find(tail)).members;
  if (said != members && said != members % (UINT16_MAX + 1) &&
      (said != UINT16_MAX || members < said)) {
    return fail(Errc::damaged, "it should have {} members, and has {}", said, members);
  }
  return {};
}

}  // namespace

// With no mode of its own, it gets what unzip gives under the usual umask.
uint32_t ZipRecord::mode_for(uint32_t mode) const {
  if (unix_mode == 0) {
    return (mode & S_IFMT) | (S_ISDIR(mode) ? 0755U : 0644U);
  }
  return (S_ISLNK(unix_mode) ? S_IFLNK : mode & S_IFMT) | (unix_mode & ALLPERMS);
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
  // Some writers let offsets of 32 bits wrap round, so that only the directory's order is left.
  const uint64_t start = minus_or_zero(end, found.directory_bytes);
  const bool has_wrapped = start > UINT32_MAX && found.directory_offset == (start & UINT32_MAX);
  // Offsets may leave out a program in front. Without one, this is the end of a zip within a zip
  // that has been cut off.
  if (found.directory_bytes > end ||
      (!has_prefix && !has_wrapped && found.directory_offset != start)) {
    return no_directory();
  }
  std::deque<ZipRecord> records;
  for (file.seek(start); file.position() < end;) {
    ZipRecord& record = records.emplace_back(TRY(read_record(file)));
    record.piece = found.is_split ? record.piece : 0;
    if (has_wrapped) {
      const uint64_t before = records.size() > 1 ? records.end()[-2].offset : 0;
      record.offset = before + static_cast<uint32_t>(record.offset - before);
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

void ZipTail::add(Bytes block) {
  if (!keeps_all_) {
    tail_.erase(0, minus_or_zero(tail_.size(), kZipTailBytes));
  }
  head_ += text_of(block).substr(0, kSplitZipMagic.size() - head_.size());
  tail_ += text_of(block);
  size_ += block.size();
}

std::string_view ZipTail::utf8_name_before(uint64_t position) const {
  const std::string_view text =
      std::string_view(tail_).substr(0, minus_or_zero(tail_.size(), size_ - position));
  const size_t at = text.rfind("PK\3\4", minus_or_zero(text.size(), kLocalHeaderBytes));
  if (at == std::string_view::npos || text.size() < kLocalHeaderBytes) {
    return {};
  }
  const Bytes header = bytes_of(text.substr(at));
  const size_t name_bytes = field<uint16_t>(header, 26);
  const bool is_its = header.size() == kLocalHeaderBytes + name_bytes + field<uint16_t>(header, 28);
  return is_its && (field<uint16_t>(header, 6) & kUtf8Flag) != 0
             ? text.substr(at + kLocalHeaderBytes, name_bytes)
             : std::string_view();
}

bool ZipTail::is_too_long() const {
  return tail_.size() > kMaxStreamedDirectoryBytes;
}

// What has been dropped reads as zeros.
Result<std::deque<ZipRecord>> ZipTail::read_directory() const {
  if (is_too_long()) {
    return fail(Errc::unsupported, "its directory is too large to stream.\nGive it as a file.");
  }
  const auto read_at = [this](uint64_t offset, MutableBytes into) -> Result<void> {
    std::ranges::fill(into, 0);
    if (offset == 0) {
      copy_bytes(bytes_of(head_), into);
    }
    const uint64_t tail_start = size_ - tail_.size();
    if (const uint64_t dropped = minus_or_zero(tail_start, offset); dropped < into.size()) {
      copy_bytes(bytes_of(tail_).subspan(offset + dropped - tail_start, into.size() - dropped),
                 into.subspan(dropped));
    }
    return {};
  };
  FileStream file(read_at, size_, 0);
  return read_zip_directory(file);
}

}  // namespace stokefs
