// Bytes that are read from front to back, block by block. Each stream is for one thread.
#pragma once

#include <deque>

#include "core/buffer.h"
#include "core/future.h"
#include "core/thread_pool.h"

namespace stokefs {

// What a call gives is valid until the next call.
class Stream {
 public:
  virtual ~Stream() = default;

  // Empty at the end, however often it is asked.
  Result<Bytes> read() { return pending_.empty() ? fill() : std::exchange(pending_, {}); }

  // At least so many of the next bytes, unless it ends first. They are not used up.
  Result<Bytes> peek(size_t count);

  // Exactly so many, unless it ends first.
  Result<Bytes> take(size_t count);
  Result<size_t> read_into(MutableBytes into);

 protected:
  virtual Result<Bytes> fill() = 0;

  Bytes pending_;  // Filled and not yet read.

 private:
  std::vector<uint8_t> joined_;
};

// A file that can be read anywhere. While it is read in order, it fetches ahead on other threads.
class FileStream final : public Stream {
 public:
  using ReadAt = std::function<Result<void>(uint64_t offset, MutableBytes into)>;

  FileStream(ReadAt read_at, uint64_t size, size_t blocks_ahead)
      : read_at_(std::move(read_at)),
        size_(size),
        blocks_ahead_(blocks_ahead),
        threads_(blocks_ahead + 1) {}

  [[nodiscard]] uint64_t size() const { return size_; }
  [[nodiscard]] uint64_t position() const { return next_ - pending_.size(); }

  // Another stream of the same file.
  [[nodiscard]] std::unique_ptr<FileStream> reopen() const {
    return std::make_unique<FileStream>(read_at_, size_, blocks_ahead_);
  }

  // No farther than the end.
  void seek(uint64_t position) {
    pending_ = {};
    next_ = std::min(position, size_);
  }

 private:
  struct Block {
    uint64_t offset = 0;
    Buffer bytes;
    std::optional<Future<void>> fetch;  // Empty until its read has begun.

    [[nodiscard]] uint64_t end() const { return offset + bytes.size(); }
  };

  Result<Bytes> fill() override;
  Block& add_block(uint64_t offset);
  void fetch_ahead(Block& block);

  ReadAt read_at_;
  uint64_t size_;
  size_t blocks_ahead_;
  uint64_t next_ = 0;
  uint64_t block_bytes_ = 0;
  std::deque<Block> blocks_;  // Consecutive.
  ThreadPool threads_;        // Last, since its threads use the rest.
};

// Standard input, or a named pipe. The descriptor must outlive it.
class PipeStream final : public Stream {
 public:
  PipeStream(int fd, const CancelToken& cancel_token);

  [[nodiscard]] uint64_t position() const { return position_; }

 private:
  Result<Bytes> fill() override;

  int fd_;
  const CancelToken& cancel_token_;
  Buffer block_{kMiB};
  uint64_t position_ = 0;
  bool has_ended_ = false;
};

}  // namespace stokefs
