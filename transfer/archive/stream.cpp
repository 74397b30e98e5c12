#include "transfer/archive/stream.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <system_error>

#include "core/task_group.h"

namespace stokefs {
namespace {

constexpr uint64_t kFirstBlockBytes = 64 * kKiB;
constexpr uint64_t kMaxBlockBytes = 4 * kMiB;
constexpr uint64_t kBlockGrowth = 4;
constexpr int kPollMilliseconds = 100;

}  // namespace

Result<Bytes> Stream::peek(size_t count) {
  if (pending_.empty() && count > 0) {
    pending_ = TRY(fill());
  }
  if (pending_.empty() || pending_.size() >= count) {
    return pending_;
  }
  joined_ = std::vector(pending_.begin(), pending_.end());
  for (Bytes more = pending_ = joined_; !more.empty() && joined_.size() < count;
       pending_ = joined_) {
    more = TRY(fill());
    joined_.insert(joined_.end(), more.begin(), more.end());
  }
  return pending_;
}

Result<Bytes> Stream::take(size_t count) {
  const Bytes all = TRY(peek(count));
  count = std::min(count, all.size());
  pending_ = all.subspan(count);
  return all.first(count);
}

Result<size_t> Stream::read_into(MutableBytes into) {
  size_t filled = 0;
  while (filled < into.size() && !TRY(peek(1)).empty()) {
    const Bytes piece = TRY(take(std::min(pending_.size(), into.size() - filled)));
    copy_bytes(piece, into.subspan(filled));
    filled += piece.size();
  }
  return filled;
}

FileStream::Block& FileStream::add_block(uint64_t offset) {
  return blocks_.emplace_back(Block{offset, Buffer(std::min(block_bytes_, size_ - offset))});
}

void FileStream::fetch_ahead(Block& block) {
  try {
    threads_.submit(
        [this, offset = block.offset, bytes = block.bytes, done = block.fetch.emplace().promise()] {
          done(run_caught([&] { return read_at_(offset, bytes.bytes()); }));
        });
  } catch (const std::system_error&) {
    block.fetch.reset();  // There is no thread, so it is read when its turn comes.
  }
}

Result<Bytes> FileStream::fill() {
  if (next_ == size_) {
    return Bytes();
  }
  const bool is_in_order = !blocks_.empty() && next_ >= blocks_.front().offset &&
                           next_ <= blocks_.back().end() + kFirstBlockBytes;
  while (!blocks_.empty() && (!is_in_order || blocks_.front().end() <= next_)) {
    if (const auto& fetch = blocks_.front().fetch) {
      std::ignore = fetch->wait();  // Or reads that seeks have left behind could pile up.
    }
    blocks_.pop_front();
  }
  if (blocks_.empty()) {
    block_bytes_ =
        is_in_order ? std::min(kBlockGrowth * block_bytes_, kMaxBlockBytes) : kFirstBlockBytes;
    add_block(next_);
  }
  while (block_bytes_ == kMaxBlockBytes && blocks_.size() <= blocks_ahead_ &&
         blocks_.back().end() < size_) {
    fetch_ahead(add_block(blocks_.back().end()));
  }
  Block& block = blocks_.front();
  if (!block.fetch) {
    const Result<void> outcome = read_at_(block.offset, block.bytes.bytes());
    block.fetch.emplace().promise()(outcome);
  }
  TRY(block.fetch->wait());
  return Bytes(block.bytes.bytes().subspan(std::exchange(next_, block.end()) - block.offset));
}

PipeStream::PipeStream(int fd, const CancelToken& cancel_token)
    : fd_(fd), cancel_token_(cancel_token) {
  fcntl(fd_, F_SETPIPE_SZ, static_cast<int>(block_.size()));  // Only for speed.
}

Result<Bytes> PipeStream::fill() {
  while (!has_ended_) {
    TRY(cancel_token_.check());
    if (pollfd wanted{.fd = fd_, .events = POLLIN, .revents = 0};
        poll(&wanted, 1, kPollMilliseconds) <= 0) {
      continue;
    }
    const ssize_t count = ::read(fd_, block_.data(), block_.size());
    if (count > 0) {
      position_ += count;
      return Bytes(block_.bytes().first(count));
    }
    if (count < 0 && errno != EINTR && errno != EAGAIN) {
      return os_error(errno, "reading failed");
    }
    has_ended_ = count == 0;
  }
  return Bytes();
}

}  // namespace stokefs
