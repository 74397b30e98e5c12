// The blob files of one store, as blocking operations. Safe to use from many threads.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "core/file.h"
#include "store/protocol/blob.h"

namespace stokefs {

constexpr unsigned kFolders = 256;  // A blob's is its id's first byte.

// What a look at a blob's file found.
struct Examined {
  Id blob;
  Id upload;                  // Empty if the header is damaged.
  uint64_t stored_bytes = 0;  // 0 if there is no file.
  Result<void> verdict;
};

enum class Depth : uint8_t { header, whole };

class BlobDirectory {
 public:
  // Clears away what interrupted writes left. The caller holds the directory's lock.
  static Result<std::unique_ptr<BlobDirectory>> open(const Path& directory,
                                                     std::optional<uint64_t> capacity);

  // Durable when it returns. Writing a blob again is harmless.
  Result<void> write(const BlobHeader& header, const Buffer& sealed);

  // Checks the header. Reads from the descriptor must be page-aligned.
  [[nodiscard]] Result<std::pair<Fd, BlobHeader>> open_blob(const Id& blob) const;

  // Durable when it returns. A blob that is not there is no error, and an error does not stop
  // the others from going.
  Result<void> remove(std::span<const Id> blobs);

  [[nodiscard]] Examined examine(const Id& blob, Depth depth) const;
  [[nodiscard]] Result<std::vector<Id>> list(unsigned folder_number) const;

  // Also counts their bytes anew, since files can be deleted or cut from outside.
  Result<std::vector<Id>> recount(unsigned folder_number);

  // Bytes a second in the best of a few large reads of a file made for the purpose.
  [[nodiscard]] Result<uint64_t> measure_speed() const;

  // Empty if there is none.
  [[nodiscard]] Result<Id> any_blob() const;

  [[nodiscard]] uint64_t used_bytes() const { return used_bytes_; }

  // The capacity that was asked for, as far as the disk has it. With none asked for, all that
  // leaves a tenth of the disk free.
  [[nodiscard]] uint64_t capacity_bytes() const;

 private:
  BlobDirectory(Path directory, std::optional<uint64_t> capacity)
      : directory_(std::move(directory)), capacity_(capacity) {}

  Result<void> prepare();
  void adjust(unsigned folder_number, uint64_t added_bytes, uint64_t removed_bytes);
  Result<void> write_file(const Path& path, const BlobHeader& header, const Buffer& sealed) const;
  [[nodiscard]] Path folder(unsigned number) const;
  [[nodiscard]] Path path_of(const Id& blob) const;

  Path directory_;
  std::optional<uint64_t> capacity_;
  int direct_flag_ = 0;  // O_DIRECT, where the file system takes it.
  std::atomic<uint64_t> used_bytes_ = 0;
  std::array<uint64_t, kFolders> folder_bytes_{};
  std::mutex names_mutex_;  // Keeps the counts in step with the names that exist.
};

}  // namespace stokefs
