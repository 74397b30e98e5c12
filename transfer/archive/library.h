// One of libarchive's readers, fed from a Stream. For the other files of this folder.
#pragma once

#include "transfer/archive/stream.h"

struct archive;
struct archive_entry;

namespace stokefs {

class LibraryReader {
 public:
  // It sees each block that the library is given.
  using Watch = std::function<void(Bytes block)>;

  // `file` is the same stream, if it can seek; else null.
  LibraryReader(Stream& input, FileStream* file, Watch watch = nullptr);
  LibraryReader(const LibraryReader&) = delete;
  LibraryReader& operator=(const LibraryReader&) = delete;
  ~LibraryReader();

  [[nodiscard]] archive* get() const { return archive_; }

  // Once the formats and filters are chosen.
  Result<void> open();

  // Null at the end.
  Result<archive_entry*> next_header();

  // The next bytes of the member and their offset in it; none at its end.
  Result<std::pair<Bytes, uint64_t>> next_block();

  // The next block of the input, past the library.
  Result<Bytes> read_input();
  [[nodiscard]] uint64_t input_position() const { return position_; }

  // In the input, of what the library would take next: after a zip's header, the member's data.
  [[nodiscard]] uint64_t position() const;

  // After the last byte read that is not zero.
  [[nodiscard]] uint64_t content_end() const { return content_end_; }

 private:
  [[nodiscard]] Error failure() const;

  Stream& input_;
  FileStream* file_;
  Watch watch_;
  uint64_t start_;
  uint64_t position_;
  uint64_t content_end_ = 0;
  std::optional<Error> input_failure_;
  archive* archive_;
};

}  // namespace stokefs
