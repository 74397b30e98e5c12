#include "transfer/archive/library.h"

#include <archive.h>

#include <cstdio>

#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kMaxGivenBytes = 4 * kMiB;  // At a time, since the watch may copy them.

}  // namespace

LibraryReader::LibraryReader(Stream& input, FileStream* file, Watch watch)
    : input_(input),
      file_(file),
      watch_(std::move(watch)),
      start_(file != nullptr ? file->position() : 0),
      position_(start_),
      archive_(archive_read_new()) {
  if (archive_ == nullptr) {
    throw std::bad_alloc();
  }
}

LibraryReader::~LibraryReader() {
  archive_read_free(archive_);
}

Result<Bytes> LibraryReader::read_input() {
  const Bytes block = TRY(input_.take(std::min(TRY(input_.peek(1)).size(), kMaxGivenBytes)));
  if (watch_) {
    watch_(block);
  }
  if (const size_t last = text_of(block).find_last_not_of('\0'); last != std::string_view::npos) {
    content_end_ = position_ + last + 1;
  }
  position_ += block.size();
  return block;
}

uint64_t LibraryReader::position() const {
  return start_ + archive_filter_bytes(archive_, 0);
}

Result<void> LibraryReader::open() {
  archive_read_set_callback_data(archive_, this);
  archive_read_set_read_callback(archive_,
                                 [](archive*, void* self, const void** data) -> la_ssize_t {
                                   auto& reader = *static_cast<LibraryReader*>(self);
                                   const auto block = reader.read_input();
                                   if (!block) {
                                     reader.input_failure_ = block.error();
                                     return ARCHIVE_FATAL;
                                   }
                                   *data = block->data();
                                   return static_cast<la_ssize_t>(block->size());
                                 });
  if (file_ != nullptr) {
    archive_read_set_skip_callback(archive_, [](archive*, void* self, la_int64_t count) {
      auto& reader = *static_cast<LibraryReader*>(self);
      reader.file_->seek(reader.position_ + count);
      const uint64_t before = std::exchange(reader.position_, reader.file_->position());
      return static_cast<la_int64_t>(reader.position_ - before);
    });
    archive_read_set_seek_callback(
        archive_, [](archive*, void* self, la_int64_t offset, int whence) {
          auto& reader = *static_cast<LibraryReader*>(self);
          const uint64_t from = whence == SEEK_END ? reader.file_->size() : reader.position_;
          reader.file_->seek((whence == SEEK_SET ? 0 : from) + offset);
          reader.position_ = reader.file_->position();
          return static_cast<la_int64_t>(reader.position_);
        });
  }
  return archive_read_open1(archive_) == ARCHIVE_OK ? Result<void>() : failure();
}

Error LibraryReader::failure() const {
  const char* message = archive_error_string(archive_);
  std::string words = message != nullptr ? message : "it ends too soon";
  std::erase_if(words, [](unsigned char c) { return c < ' '; });
  if (input_failure_) {
    return *input_failure_;
  }
  // The library has one code for all that it cannot read.
  const std::string plain = lower_case(words);
  const auto says = [&](const char* phrase) { return plain.find(phrase) != std::string::npos; };
  if (says("passphrase") || says("is encrypted")) {
    return fail(Errc::unsupported, "it is encrypted.\nExtract it with 7z, and stage the folder.");
  }
  if (says("codec id") || says("unsupported zip compression")) {
    return fail(Errc::unsupported,
                "it was made in a way that cannot be read here ({}).\n"
                "Extract it with 7z, and stage the folder.",
                words);
  }
  return {Errc::damaged, words};
}

Result<archive_entry*> LibraryReader::next_header() {
  archive_entry* entry = nullptr;
  const int status = archive_read_next_header(archive_, &entry);
  // A name that does not fit the locale is given as its raw bytes, which is what is wanted.
  const bool is_sound =
      status == ARCHIVE_OK || status == ARCHIVE_EOF ||
      (status == ARCHIVE_WARN && failure().message.find("to current locale") != std::string::npos);
  if (!is_sound || input_failure_) {
    return failure();
  }
  return status == ARCHIVE_EOF ? nullptr : entry;
}

Result<std::pair<Bytes, uint64_t>> LibraryReader::next_block() {
  const void* data = nullptr;
  size_t size = 0;
  la_int64_t offset = 0;
  int status = ARCHIVE_OK;
  while (status == ARCHIVE_OK && size == 0) {
    status = archive_read_data_block(archive_, &data, &size, &offset);
  }
  // A wrong checksum is only a warning to the library.
  if ((status != ARCHIVE_OK && status != ARCHIVE_EOF) || input_failure_) {
    return failure();
  }
  return std::pair(status == ARCHIVE_EOF ? Bytes() : Bytes(static_cast<const uint8_t*>(data), size),
                   static_cast<uint64_t>(offset));
}

}  // namespace stokefs
