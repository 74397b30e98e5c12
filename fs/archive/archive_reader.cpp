#include "fs/archive/archive_reader.h"

#include <archive.h>
#include <archive_entry.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <clocale>

#include "core/text.h"
#include "fs/archive/decompress.h"

namespace stokefs {
namespace {

constexpr size_t kTarBlockBytes = 512;
constexpr size_t kTarMagicOffset = 257;
constexpr uint64_t kMaxPaddingBytes = kGiB;
constexpr std::array<uint8_t, 64 * kKiB> kZeros{};

bool has_tar_magic(Bytes head) {
  return head.size() >= kTarBlockBytes &&
         text_of(head).substr(kTarMagicOffset).starts_with("ustar");
}

bool has_zip_magic(Bytes head) {
  return text_of(head).starts_with("PK\3\4") || text_of(head).starts_with("PK\5\6");
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

std::string with_slashes(std::string name) {
  std::ranges::replace(name, '\\', '/');
  return name.substr(0, name.find_last_not_of('/') + 1);
}

// libarchive gives a zip's names only in the locale's encoding. A tar's come raw in the C locale.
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
                .is_hard_link = linked != nullptr};
  if (archive_entry_size_is_set(entry) != 0) {
    member.size = archive_entry_size(entry);
  }
  return member;
}

}  // namespace

Result<ArchiveReader::Kind> ArchiveReader::kind_of(Stream& input) {
  const Bytes head = TRY(input.peek(kTarBlockBytes));
  if (has_tar_magic(head) || has_zip_magic(head)) {
    return has_tar_magic(head) ? Kind::tar : Kind::zip;
  }
  const auto inner = TRY(decompress(input));
  return inner && has_tar_magic(TRY(inner->peek(kTarBlockBytes))) ? Kind::tar : Kind::unknown;
}

Result<std::unique_ptr<ArchiveReader>> ArchiveReader::open(Stream& input, FileStream* file,
                                                           std::string_view name) {
  auto reader = std::make_unique<ArchiveReader>();
  const Bytes head = TRY(input.peek(kTarBlockBytes));
  if (head.empty()) {
    return fail(Errc::damaged, "it is empty");
  }
  const bool is_tar = has_tar_magic(head);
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
  library_ = std::make_unique<LibraryReader>(input, file, [this](Bytes block, uint64_t offset) {
    if (const size_t last = text_of(block).find_last_not_of('\0'); last != std::string_view::npos) {
      content_end_ = offset + last + 1;
    }
  });
  archive_read_support_format_tar(library_->get());
  return library_->open();
}

Result<void> ArchiveReader::open_zip(Stream& input, FileStream* file) {
  is_zip_ = true;
  if (file == nullptr) {
    library_ = std::make_unique<LibraryReader>(input, file, [this](Bytes block, uint64_t) {
      tail_ += text_of(block.last(std::min(block.size(), kZipTailBytes)));
      tail_.erase(0, tail_.size() > 2 * kZipTailBytes ? tail_.size() - kZipTailBytes : 0);
    });
    archive_read_support_format_zip_streamable(library_->get());
    return library_->open();
  }
  directory_ = TRY(read_zip_directory(*file));
  library_ = std::make_unique<LibraryReader>(input, file);
  archive_read_support_format_zip_seekable(library_->get());
  return directory_->empty() ? Result<void>() : library_->open();
}

Result<std::optional<Member>> ArchiveReader::next() {
  pending_ = block_ = {};
  given_bytes_ = block_offset_ = 0;
  has_member_ended_ = false;
  if (directory_ && directory_->empty()) {
    return {std::nullopt};
  }
  const Utf8Locale locale(is_zip_);
  archive_entry* entry = TRY(library_->next_header());
  if (entry == nullptr) {
    TRY(check_end());
    return {std::nullopt};
  }
  Member member = member_of(entry);
  if (is_zip_) {
    TRY(complete_from_directory(member));
  }
  ++members_;
  size_ = member.size;
  return {std::move(member)};
}

Result<void> ArchiveReader::complete_from_directory(Member& member) {
  ZipRecord record;
  if (directory_) {
    record = std::move(directory_->front());
    directory_->pop_front();
    if (record.is_utf8 && !is_ascii(record.name)) {
      const bool has_dos_slashes =
          !record.has_unix_mode && record.name.find('/') == std::string::npos;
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
  }
  if (!record.has_unix_mode) {
    // As unzip does under the usual umask.
    member.mode = (member.mode & S_IFMT) | (S_ISDIR(member.mode) ? 0755U : 0644U);
  }
  return {};
}

// libarchive takes the input's end, or any block of zeros, for the end of a tar.
Result<void> ArchiveReader::check_end() {
  if (directory_) {
    return fail(Errc::damaged, "the member {} is missing", quote(directory_->front().name));
  }
  const auto marker = static_cast<uint64_t>(archive_read_header_position(library_->get()));
  const auto is_padding = [&] {
    return is_zip_ ||
           (content_end_ <= marker && library_->input_position() - marker <= kMaxPaddingBytes);
  };
  while (is_padding() && !TRY(library_->read_input()).empty()) {
  }
  if (!is_padding()) {
    return fail(Errc::damaged,
                "more follows the tar's end marker.\n"
                "If it is several tars joined into one file, give each as a source.");
  }
  if (is_zip_) {
    return check_zip_count(bytes_of(tail_), members_);  // It passes over a damaged header.
  }
  if (library_->input_position() < marker + (2 * kTarBlockBytes)) {
    return fail(Errc::damaged, "the tar's end marker is missing");
  }
  return {};
}

Result<Bytes> ArchiveReader::fill() {
  if (block_.empty() && !has_member_ended_) {
    std::tie(block_, block_offset_) = TRY(library_->next_block());
    has_member_ended_ = block_.empty();
    if (has_member_ended_) {
      block_offset_ = is_zip_ ? given_bytes_ : size_.value_or(0);
    }
    const uint64_t end = block_offset_ + block_.size();
    if (block_offset_ < given_bytes_ || end > size_.value_or(end) ||
        (has_member_ended_ && end < size_.value_or(end))) {
      return fail(Errc::damaged, "its bytes do not fit its size");
    }
  }
  const Bytes given =
      given_bytes_ < block_offset_
          ? Bytes(kZeros).first(std::min<uint64_t>(kZeros.size(), block_offset_ - given_bytes_))
          : std::exchange(block_, {});
  given_bytes_ += given.size();
  return given;
}

}  // namespace stokefs
