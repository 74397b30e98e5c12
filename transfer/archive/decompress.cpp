#include "transfer/archive/decompress.h"

#include <archive.h>
#include <zlib.h>

#include "transfer/archive/library.h"

namespace stokefs {
namespace {

using namespace std::string_view_literals;

// libarchive 3.6 does not check gzip's trailer, and zlib does.
class GzipStream final : public Stream {
 public:
  explicit GzipStream(Stream& input) : input_(input) {
    if (inflateInit2(&state_, MAX_WBITS + 16) != Z_OK) {
      throw std::bad_alloc();
    }
  }
  GzipStream(const GzipStream&) = delete;
  GzipStream& operator=(const GzipStream&) = delete;
  ~GzipStream() override { inflateEnd(&state_); }

 private:
  Result<Bytes> fill() override {
    state_.next_out = block_.data();
    state_.avail_out = static_cast<uInt>(block_.size());
    while (state_.avail_out == block_.size()) {
      rest_ = rest_.empty() ? TRY(input_.read()) : rest_;
      if (rest_.empty() && is_between_members_) {
        break;
      }
      // Members may follow one another, and zeros pad the last.
      if (is_between_members_ && rest_.front() == 0) {
        rest_ = rest_.subspan(1);
        continue;
      }
      state_.next_in = rest_.data();
      state_.avail_in = static_cast<uInt>(rest_.size());
      const int status = inflate(&state_, Z_NO_FLUSH);
      rest_ = rest_.last(state_.avail_in);
      if (status != Z_OK && status != Z_STREAM_END) {
        return fail(Errc::damaged, "gzip: {}",
                    state_.msg != nullptr ? state_.msg : "it ends too soon");
      }
      is_between_members_ = status == Z_STREAM_END;
      if (is_between_members_) {
        inflateReset(&state_);
      }
    }
    return Bytes(block_.bytes().first(block_.size() - state_.avail_out));
  }

  Stream& input_;
  z_stream state_{};
  Bytes rest_;
  bool is_between_members_ = false;
  Buffer block_{256 * kKiB};
};

// Apart from the tar's reader, which would stop at the end marker, short of the last checksum.
class FilterStream final : public Stream {
 public:
  explicit FilterStream(Stream& input) : reader_(input, nullptr) {}

  Result<void> open(int (*support_filter)(archive*)) {
    if (support_filter(reader_.get()) != ARCHIVE_OK) {
      return fail(Errc::unsupported, "this build of libarchive lacks its compression");
    }
    archive_read_support_format_raw(reader_.get());
    TRY(reader_.open());
    has_ended_ = TRY(reader_.next_header()) == nullptr;
    return {};
  }

 private:
  Result<Bytes> fill() override {
    if (has_ended_) {
      return Bytes();
    }
    const Bytes block = TRY(reader_.next_block()).first;
    has_ended_ = block.empty();
    if (has_ended_) {
      TRY(check_end());
    }
    return block;
  }

  // Some filters stop without a word at what is not theirs. That of compress takes everything.
  Result<void> check_end() {
    if (archive_filter_code(reader_.get(), 0) == ARCHIVE_FILTER_COMPRESS) {
      return {};
    }
    const auto used = static_cast<uint64_t>(archive_filter_bytes(reader_.get(), -1));
    while (reader_.content_end() <= used && !TRY(reader_.read_input()).empty()) {
    }
    if (reader_.content_end() > used) {
      return fail(Errc::damaged, "more follows the compressed data");
    }
    return {};
  }

  LibraryReader reader_;
  bool has_ended_ = false;
};

// pzstd begins with a skippable frame.
bool is_zstd(std::string_view head) {
  return head.starts_with("\x28\xB5\x2F\xFD") ||
         (head.size() >= 4 && (head.front() & 0xF0) == 0x50 && head.substr(1, 3) == "\x2A\x4D\x18");
}

}  // namespace

Result<std::unique_ptr<Stream>> decompress(Stream& input) {
  const std::string_view head = text_of(TRY(input.peek(10)));
  if (head.starts_with("\x1F\x8B\x08")) {
    return {std::make_unique<GzipStream>(input)};
  }
  int (*support_filter)(archive*) = nullptr;
  if (is_zstd(head)) {
    support_filter = archive_read_support_filter_zstd;
  } else if (head.starts_with("\xFD\x37zXZ\0"sv)) {
    support_filter = archive_read_support_filter_xz;
  } else if (head.starts_with("\x5D\0\0"sv)) {
    support_filter = archive_read_support_filter_lzma;
  } else if (head.starts_with("LZIP\1")) {
    support_filter = archive_read_support_filter_lzip;
  } else if (head.starts_with("\x04\x22\x4D\x18") || head.starts_with("\x02\x21\x4C\x18")) {
    support_filter = archive_read_support_filter_lz4;
  } else if (head.starts_with("\x1F\x9D")) {
    support_filter = archive_read_support_filter_compress;
  } else if (head.starts_with("BZh") && head.size() >= 10 && head.substr(4, 6) == "1AY&SY") {
    support_filter = archive_read_support_filter_bzip2;
  } else {
    return {nullptr};
  }
  auto stream = std::make_unique<FilterStream>(input);
  TRY(stream->open(support_filter));
  return {std::move(stream)};
}

}  // namespace stokefs
