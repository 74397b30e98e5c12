#include "transfer/archive/archive_reader.h"

#include <archive.h>
#include <archive_entry.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <clocale>

#include "core/text.h"
#include "transfer/archive/decompress.h"
#include "transfer/archive/deflate64.h"
#include "transfer/archive/member_xattrs.h"

namespace stokefs {
namespace {

constexpr size_t kTarBlockBytes = 512;
constexpr size_t kTarMagicOffset = 257;
constexpr uint64_t kMaxPaddingBytes = kGiB;
constexpr size_t kMaxReadTargetBytes = 4 * kKiB;  // More than any link may have.
constexpr std::array<uint8_t, 64 * kKiB> kZeros{};

bool has_zip_magic(Bytes head) {
  return text_of(head).starts_with("PK\3\4") || text_of(head).starts_with("PK\5\6") ||
         text_of(head).starts_with(kSplitZipMagic);
}

bool has_seven_zip_magic(Bytes head) {
  return text_of(head).starts_with("7z\xBC\xAF\x27\x1C");
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

std::string with_slashes(std::string name) {
  std::ranges::replace(name, '\\', '/');
  return name.substr(0, name.find_last_not_of('/') + 1);
}

// libarchive gives a zip's or a 7z's names only in the locale's encoding. A tar's come raw in the C
// locale.
class Utf8Locale {
 public:
  explicit Utf8Locale(bool is_wanted) {
    static locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    before_ = is_wanted && utf8 != nullptr ? uselocale(utf8) : nullptr;
  }
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() { uselocale(before_); }

 private:
  locale_t before_;
};

Member member_of(archive_entry* entry) {
  const auto text = [](const char* given) { return given != nullptr ? given : ""; };
  const char* linked = archive_entry_hardlink(entry);
  Member member{.name = text(archive_entry_pathname(entry)),
                .mode = archive_entry_mode(entry),
                .mtime = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)},
                .target = text(linked != nullptr ? linked : archive_entry_symlink(entry)),
                .is_hard_link = linked != nullptr,
                .is_sparse = archive_entry_sparse_count(entry) > 0};
  if (archive_entry_size_is_set(entry) != 0) {
    member.size = archive_entry_size(entry);
  }
  if (!S_ISLNK(member.mode)) {
    read_member_xattrs(entry, member);
  }
  return member;
}

}  // namespace

Result<ArchiveReader::Kind> ArchiveReader::kind_of(Stream& input) {
  const Bytes head = TRY(input.peek(kTarBlockBytes));
  if (is_plain_tar(head) || has_zip_magic(head)) {
    return is_plain_tar(head) ? Kind::tar : Kind::zip;
  }
  if (has_seven_zip_magic(head)) {
    return Kind::seven_zip;
  }
  const auto inner = TRY(decompress(input));
  return inner && is_plain_tar(TRY(inner->peek(kTarBlockBytes))) ? Kind::tar : Kind::unknown;
}

bool ArchiveReader::is_plain_tar(Bytes head) {
  return head.size() >= kTarBlockBytes &&
         text_of(head).substr(kTarMagicOffset).starts_with("ustar");
}

bool ArchiveReader::has_directory(Bytes head) {
  return has_zip_magic(head) || has_seven_zip_magic(head);
}

Result<std::unique_ptr<ArchiveReader>> ArchiveReader::open(Stream& input, FileStream* file,
                                                           std::string_view name) {
  auto reader = std::make_unique<ArchiveReader>();
  const Bytes head = TRY(input.peek(kTarBlockBytes));
  if (head.empty()) {
    return fail(Errc::damaged, "it is empty");
  }
  const bool is_tar = is_plain_tar(head);
  if (!is_tar && has_seven_zip_magic(head)) {
    TRY(reader->open_seven_zip(file));
    return reader;
  }
  const bool is_zip = !is_tar && (has_zip_magic(head) || lower_case(name).ends_with(".zip"));
  if (!is_tar) {
    reader->decompressed_ = TRY(decompress(input));
  }
  if (reader->decompressed_) {
    TRY(reader->open_tar(*reader->decompressed_, nullptr));
  } else {
    TRY(is_zip ? reader->open_zip(input, file) : reader->open_tar(input, file));
  }
  return reader;
}

Result<void> ArchiveReader::open_tar(Stream& input, FileStream* file) {
  library_ = std::make_unique<LibraryReader>(input, file);
  archive_read_support_format_tar(library_->get());
  return library_->open();
}

Result<void> ArchiveReader::open_zip(Stream& input, FileStream* file) {
  kind_ = Kind::zip;
  if (file == nullptr) {
    library_ = std::make_unique<LibraryReader>(input, file, std::bind_front(&ZipTail::add, &tail_));
    archive_read_support_format_zip_streamable(library_->get());
    return library_->open();
  }
  const bool is_split = text_of(TRY(file->peek(kSplitZipMagic.size()))).starts_with(kSplitZipMagic);
  directory_ = TRY(read_zip_directory(*file));
  beside_library_ = file->reopen();
  if (directory_->empty()) {
    return {};
  }
  if (is_split) {
    split_zip_ = file;
    return open_split_zip();
  }
  library_ = std::make_unique<LibraryReader>(input, file);
  archive_read_support_format_zip_seekable(library_->get());
  return library_->open();
}

// From where the file stands. The library would take the directory's offsets for those of the
// whole.
Result<void> ArchiveReader::open_split_zip() {
  library_ = std::make_unique<LibraryReader>(*split_zip_, split_zip_);
  archive_read_support_format_zip_streamable(library_->get());
  return library_->open();
}

Result<void> ArchiveReader::open_seven_zip(FileStream* file) {
  if (file == nullptr) {
    return fail(Errc::unsupported,
                "it is too large a 7z to read from a pipe or from another archive.\n"
                "Give it as a file.");
  }
  kind_ = Kind::seven_zip;
  library_ = std::make_unique<LibraryReader>(*file, file);
  archive_read_support_format_7zip(library_->get());
  return library_->open();
}

Result<std::optional<Member>> ArchiveReader::next() {
  pending_ = block_ = {};
  given_bytes_ = block_offset_ = 0;
  has_member_ended_ = false;
  const bool was_inflated = std::exchange(inflated_, nullptr) != nullptr;
  if (directory_ && directory_->empty()) {
    return {std::nullopt};
  }
  if (was_inflated && split_zip_ != nullptr) {  // The library can only guess where that one ends.
    split_zip_->seek(packed_end_);
    TRY(open_split_zip());
  }
  const Utf8Locale locale(!is_tar());
  archive_entry* entry = TRY(library_->next_header());
  if (entry == nullptr) {
    TRY(check_end());
    return {std::nullopt};
  }
  Member member = member_of(entry);
  size_ = member.size;
  if (directory_) {
    std::deque<ZipRecord>& records = *directory_;
    TRY(complete_from_directory(member, records.front()));
    records.pop_front();
  } else if (kind_ == Kind::seven_zip) {
    TRY(complete_seven_zip_member(member));
  } else if (kind_ == Kind::zip && !is_ascii(member.name)) {
    const std::string stored(tail_.utf8_name_before(library_->position()));
    const bool has_dos_slashes =
        stored.find('/') == std::string::npos && member.name.find('/') != std::string::npos;
    if (!stored.empty()) {
      member.name = has_dos_slashes ? with_slashes(stored) : stored;
    }
  }
  ++members_;
  return {std::move(member)};
}

Result<void> ArchiveReader::complete_from_directory(Member& member, const ZipRecord& record) {
  if (record.is_deflate64 && !S_ISLNK(member.mode)) {
    begin_inflating(record);
  }
  if (split_zip_ != nullptr && S_ISLNK(record.unix_mode) && !S_ISLNK(member.mode)) {
    member.target = text_of(TRY(take(kMaxReadTargetBytes)));
  }
  member.mode = record.mode_for(member.mode);
  if (record.is_utf8 && !is_ascii(record.name)) {
    const bool has_dos_slashes =
        record.unix_mode == 0 && record.name.find('/') == std::string::npos;
    member.name = has_dos_slashes ? with_slashes(record.name) : record.name;
  } else if (is_ascii(record.name) && is_ascii(member.name) &&
             with_slashes(record.name) != with_slashes(member.name)) {
    return fail(Errc::damaged, "the member {} is {} in the zip's directory", quote(member.name),
                quote(record.name));
  }
  if (S_ISLNK(member.mode) && is_ascii(member.target) &&
      crc32_z(0, bytes_of(member.target).data(), member.target.size()) != record.crc) {
    return fail(Errc::damaged, "the link {} fails its checksum", quote(member.name));
  }
  return {};
}

void ArchiveReader::begin_inflating(const ZipRecord& record) {
  beside_library_->seek(library_->position());
  packed_end_ = library_->position() + record.packed_bytes;
  inflated_ = inflate64(*beside_library_);
  expected_crc_ = record.crc;
  crc_ = 0;
}

Result<void> ArchiveReader::complete_seven_zip_member(Member& member) {
  if (!S_ISLNK(member.mode)) {
    member.mode &= ~uint32_t{S_IWGRP | S_IWOTH};  // As 7z does under the usual umask.
  }
  // It reads a link's target along with the header, and only notes a wrong checksum.
  if (const char* note = archive_error_string(library_->get());
      note != nullptr && std::string_view(note).find("CRC") != std::string_view::npos) {
    return fail(Errc::damaged, "the link {} fails its checksum", quote(member.name));
  }
  // The library composes accents with their letters, which can make two names one.
  if (!is_ascii(member.name) && !S_ISDIR(member.mode) &&
      !composed_names_.insert(member.name).second) {
    return fail(Errc::unsupported,
                "two members are named {} in different Unicode forms.\nExtract it with 7z.",
                quote(member.name));
  }
  return {};
}

// libarchive takes the input's end, or any block of zeros, for the end of a tar.
Result<void> ArchiveReader::check_end() {
  if (kind_ == Kind::seven_zip) {
    return {};
  }
  if (directory_) {
    return fail(Errc::damaged, "the member {} is missing", quote(directory_->front().name));
  }
  if (kind_ == Kind::zip) {
    return read_late_directory();
  }
  const auto marker = static_cast<uint64_t>(archive_read_header_position(library_->get()));
  const auto is_padding = [&] {
    return library_->content_end() <= marker &&
           library_->input_position() - marker <= kMaxPaddingBytes;
  };
  while (is_padding() && !TRY(library_->read_input()).empty()) {
  }
  if (!is_padding()) {
    return fail(Errc::damaged,
                "more follows the tar's end marker.\n"
                "If it is several tars joined into one file, give each as a source.");
  }
  if (library_->input_position() < marker + (2 * kTarBlockBytes)) {
    return fail(Errc::damaged, "the tar's end marker is missing");
  }
  return {};
}

Result<void> ArchiveReader::read_late_directory() {
  tail_.keep_the_rest();
  while (!tail_.is_too_long() && !TRY(library_->read_input()).empty()) {
  }
  late_directory_ = TRY(tail_.read_directory());
  if (late_directory_.size() != members_) {  // The library passes over a damaged header.
    return fail(Errc::damaged, "it should have {} members, and has {}", late_directory_.size(),
                members_);
  }
  return {};
}

Result<std::pair<Bytes, uint64_t>> ArchiveReader::next_block() {
  if (!inflated_) {
    return library_->next_block();
  }
  const Bytes block = TRY(inflated_->read());
  if (!block.empty()) {
    crc_ = crc32_z(crc_, block.data(), block.size());
  } else if (crc_ != expected_crc_) {
    return fail(Errc::damaged, "it fails its checksum");
  }
  return std::pair(block, given_bytes_);
}

Result<void> ArchiveReader::fetch_block() {
  if (block_.empty() && !has_member_ended_) {
    std::tie(block_, block_offset_) = TRY(next_block());
    has_member_ended_ = block_.empty();
    if (has_member_ended_) {
      block_offset_ = is_tar() ? size_.value_or(0) : given_bytes_;
    }
    const uint64_t end = block_offset_ + block_.size();
    if (block_offset_ < given_bytes_ || end > size_.value_or(end) ||
        (has_member_ended_ && end < size_.value_or(end))) {
      return fail(Errc::damaged, "its bytes do not fit its size");
    }
  }
  return {};
}

Result<bool> ArchiveReader::skip_hole(uint64_t count) {
  if (gave_hole_) {
    given_bytes_ -= std::exchange(pending_, {}).size();
  }
  if (!pending_.empty()) {
    return false;
  }
  TRY(fetch_block());
  const bool is_all_hole = minus_or_zero(block_offset_, given_bytes_) >= count;
  given_bytes_ += is_all_hole ? count : 0;
  return is_all_hole;
}

Result<Bytes> ArchiveReader::fill() {
  TRY(fetch_block());
  gave_hole_ = given_bytes_ < block_offset_;
  const Bytes given =
      gave_hole_
          ? Bytes(kZeros).first(std::min<uint64_t>(kZeros.size(), block_offset_ - given_bytes_))
          : std::exchange(block_, {});
  given_bytes_ += given.size();
  return given;
}

}  // namespace stokefs
