// Reads the members of a tar, a zip or a 7z, in the order in which they are stored. For one thread.
// Errc::damaged is the archive's fault; other errors are its input's.
#pragma once

#include <set>

#include "transfer/archive/library.h"
#include "transfer/archive/zip_directory.h"

namespace stokefs {

struct Member {
  std::string name;  // As it is stored.
  uint32_t mode = 0;
  timespec mtime{};
  std::optional<uint64_t> size;  // A zip that is streamed may not say.
  std::string target;            // Of a link.
  bool is_hard_link = false;
  bool is_sparse = false;
  std::string xattrs;  // Packed.
};

// As a stream, it gives the bytes of the present member, with zeros for holes. That ends without
// an error only once the member's checksum, if it has one, has been checked.
class ArchiveReader final : public Stream {
 public:
  enum class Kind : uint8_t { unknown, tar, zip, seven_zip };

  // By its first bytes; it uses the input up.
  static Result<Kind> kind_of(Stream& input);

  // Whether one that begins so has a directory at its end.
  static bool has_directory(Bytes head);
  static bool is_plain_tar(Bytes head);

  // `file` is the same stream, if it can seek; else null. The name settles what the bytes do not.
  static Result<std::unique_ptr<ArchiveReader>> open(Stream& input, FileStream* file,
                                                     std::string_view name);

  // Gives nothing once the whole archive has proved sound.
  Result<std::optional<Member>> next();

  // Passes over so many bytes of the member, if they are all in a hole, and says whether they were.
  Result<bool> skip_hole(uint64_t count);

  // Whether a checksum that comes later covers the members that have been read.
  [[nodiscard]] bool is_compressed() const { return decompressed_ != nullptr; }
  [[nodiscard]] bool is_tar() const { return kind_ == Kind::tar; }

  // Such a zip's modes and links are known only once all its members have been read.
  [[nodiscard]] bool is_streamed_zip() const { return kind_ == Kind::zip && !directory_; }
  [[nodiscard]] const std::deque<ZipRecord>& late_directory() const { return late_directory_; }

 private:
  Result<void> open_tar(Stream& input, FileStream* file);
  Result<void> open_zip(Stream& input, FileStream* file);
  Result<void> open_split_zip();
  Result<void> open_seven_zip(FileStream* file);
  Result<void> check_end();
  Result<void> read_late_directory();
  Result<void> complete_from_directory(Member& member, const ZipRecord& record);
  void begin_inflating(const ZipRecord& record);
  Result<void> complete_seven_zip_member(Member& member);
  Result<std::pair<Bytes, uint64_t>> next_block();
  Result<void> fetch_block();
  Result<Bytes> fill() override;

  std::unique_ptr<Stream> decompressed_;
  std::unique_ptr<LibraryReader> library_;
  Kind kind_ = Kind::tar;
  std::optional<std::deque<ZipRecord>> directory_;  // Of the members still to come.
  ZipTail tail_;                                    // Of a streamed zip.
  std::deque<ZipRecord> late_directory_;
  FileStream* split_zip_ = nullptr;
  std::set<std::string> composed_names_;  // Of a 7z, that are not ASCII.
  uint64_t members_ = 0;

  // For a member that the library cannot read.
  std::unique_ptr<FileStream> beside_library_;
  std::unique_ptr<Stream> inflated_;
  uint64_t packed_end_ = 0;
  uint32_t expected_crc_ = 0;
  uint64_t crc_ = 0;

  std::optional<uint64_t> size_;
  uint64_t given_bytes_ = 0;
  Bytes block_;  // That comes after a hole.
  uint64_t block_offset_ = 0;
  bool has_member_ended_ = true;
  bool gave_hole_ = false;  // As it was last filled.
};

}  // namespace stokefs
