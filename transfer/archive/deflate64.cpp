#include "transfer/archive/deflate64.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace stokefs {
namespace {

constexpr size_t kHistoryBytes = 64 * kKiB;
constexpr size_t kOutputBytes = 256 * kKiB;
constexpr size_t kLongestMatch = 65538;
constexpr unsigned kLongestCode = 15;
constexpr unsigned kEndOfBlock = 256;
constexpr unsigned kLongMatchSymbol = 285;
constexpr size_t kDistanceSymbols = 32;

Error bad_deflate64() {
  return fail(Errc::damaged, "its Deflate64 data is malformed or ends too soon");
}

// Least significant first. Beyond the input's end it gives zeros, and is then overdrawn.
class BitReader {
 public:
  explicit BitReader(Stream& input) : input_(input) {}

  // Makes at least 32 ready.
  Result<void> refill() {
    while (count_ < 32) {
      if (rest_.empty()) {
        rest_ = TRY(input_.read());
      }
      const size_t taken = std::min<size_t>(rest_.size(), 4);
      for (size_t i = 0; i < taken; ++i, count_ += 8) {
        bits_ |= uint64_t{rest_[i]} << count_;
      }
      rest_ = rest_.subspan(taken);
      if (taken == 0) {
        count_ += 32;
        invented_ += 32;
      }
    }
    return {};
  }

  [[nodiscard]] unsigned peek(unsigned count) const {
    return static_cast<unsigned>(bits_) & ((1U << count) - 1);
  }

  unsigned take(unsigned count) {
    const unsigned value = peek(count);
    bits_ >>= count;
    count_ -= count;
    return value;
  }

  void skip_to_byte() { take(count_ % 8); }
  [[nodiscard]] bool is_overdrawn() const { return invented_ > count_; }

 private:
  Stream& input_;
  Bytes rest_;
  uint64_t bits_ = 0;
  unsigned count_ = 0;
  uint64_t invented_ = 0;
};

class HuffmanCode {
 public:
  // From the length of each symbol's code, which is 0 if it has none.
  Result<void> assign(Bytes lengths) {
    width_ = std::ranges::max(lengths);
    table_.assign(size_t{1} << width_, {});
    unsigned code = 0;
    for (unsigned length = 1; length <= width_; ++length, code <<= 1U) {
      for (size_t symbol = 0; symbol < lengths.size(); ++symbol) {
        if (lengths[symbol] != length) {
          continue;
        }
        if ((code >> length) != 0) {
          return bad_deflate64();
        }
        for (size_t at = reversed(code++, length); at < table_.size(); at += size_t{1} << length) {
          table_[at] = {static_cast<uint16_t>(symbol), static_cast<uint8_t>(length)};
        }
      }
    }
    return {};
  }

  // Leaves at least 16 bits ready.
  Result<unsigned> read(BitReader& bits) const {
    TRY(bits.refill());
    const Entry entry = table_[bits.peek(width_)];
    bits.take(entry.length);
    if (entry.length == 0 || bits.is_overdrawn()) {
      return bad_deflate64();
    }
    return entry.symbol;
  }

 private:
  struct Entry {
    uint16_t symbol = 0;
    uint8_t length = 0;
  };

  static size_t reversed(unsigned code, unsigned length) {
    size_t result = 0;
    for (unsigned i = 0; i < length; ++i) {
      result = (result << 1U) | ((code >> i) & 1U);
    }
    return result;
  }

  unsigned width_ = 0;
  std::vector<Entry> table_;  // By the next `width_` bits.
};

class Deflate64Stream final : public Stream {
 public:
  explicit Deflate64Stream(Stream& input) : bits_(input) {}

 private:
  enum class State : uint8_t { between_blocks, stored, coded };

  Result<Bytes> fill() override {
    const size_t kept = std::min(end_, kHistoryBytes);
    memmove(window_.data(), window_.data() + end_ - kept, kept);
    end_ = kept;
    while (end_ < kOutputBytes && !(is_last_block_ && state_ == State::between_blocks)) {
      if (state_ == State::between_blocks) {
        TRY(begin_block());
      } else if (state_ == State::stored) {
        TRY(copy_stored());
      } else {
        TRY(decode());
      }
      if (bits_.is_overdrawn()) {
        return bad_deflate64();
      }
    }
    return Bytes(window_.bytes().subspan(kept, end_ - kept));
  }

  Result<void> begin_block() {
    TRY(bits_.refill());
    is_last_block_ = bits_.take(1) == 1;
    state_ = State::coded;
    switch (bits_.take(2)) {
      case 0:
        return begin_stored();
      case 1:
        return use_fixed_codes();
      case 2:
        return read_codes();
      default:
        return bad_deflate64();
    }
  }

  Result<void> begin_stored() {
    state_ = State::stored;
    bits_.skip_to_byte();
    TRY(bits_.refill());
    stored_bytes_ = bits_.take(16);
    if ((stored_bytes_ ^ bits_.take(16)) != UINT16_MAX) {
      return bad_deflate64();
    }
    return {};
  }

  Result<void> copy_stored() {
    for (; stored_bytes_ > 0; --stored_bytes_) {
      TRY(bits_.refill());
      window_.data()[end_++] = static_cast<uint8_t>(bits_.take(8));
    }
    state_ = State::between_blocks;
    return {};
  }

  Result<void> use_fixed_codes() {
    std::vector<uint8_t> lengths(144, 8);
    lengths.resize(256, 9);
    lengths.resize(280, 7);
    lengths.resize(288, 8);
    TRY(literals_.assign(lengths));
    return distances_.assign(std::vector<uint8_t>(kDistanceSymbols, 5));
  }

  Result<HuffmanCode> read_length_code(size_t count) {
    constexpr std::array<uint8_t, 19> kOrder{16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                             11, 4,  12, 3, 13, 2, 14, 1, 15};
    std::array<uint8_t, kOrder.size()> lengths{};
    for (const uint8_t symbol : std::span(kOrder).first(count)) {
      TRY(bits_.refill());
      lengths.at(symbol) = static_cast<uint8_t>(bits_.take(3));
    }
    HuffmanCode code;
    TRY(code.assign(lengths));
    return code;
  }

  Result<void> read_codes() {
    const size_t literals = bits_.take(5) + 257;
    const size_t all = literals + bits_.take(5) + 1;
    const HuffmanCode code = TRY(read_length_code(bits_.take(4) + 4));
    std::vector<uint8_t> lengths;
    while (lengths.size() < all) {
      const unsigned symbol = TRY(code.read(bits_));
      if (symbol <= kLongestCode) {
        lengths.push_back(static_cast<uint8_t>(symbol));
      } else if (symbol > 16) {
        lengths.resize(lengths.size() + (symbol == 17 ? bits_.take(3) + 3 : bits_.take(7) + 11));
      } else if (!lengths.empty()) {
        lengths.insert(lengths.end(), bits_.take(2) + 3, uint8_t{lengths.back()});
      } else {
        return bad_deflate64();
      }
    }
    if (lengths.size() > all) {
      return bad_deflate64();
    }
    TRY(literals_.assign(Bytes(lengths).first(literals)));
    return distances_.assign(Bytes(lengths).subspan(literals));
  }

  // Codes stand for ranges of values, which double in size after each `group` of them.
  size_t read_value(unsigned code, unsigned group) {
    if (code < 2 * group) {
      return code;
    }
    const unsigned extra = (code / group) - 1;
    return ((group + (code % group)) << extra) + bits_.take(extra);
  }

  Result<void> decode() {
    uint8_t* const window = window_.data();
    while (end_ < kOutputBytes) {
      const unsigned symbol = TRY(literals_.read(bits_));
      if (symbol < kEndOfBlock) {
        window[end_++] = static_cast<uint8_t>(symbol);
        continue;
      }
      if (symbol == kEndOfBlock) {
        state_ = State::between_blocks;
        break;
      }
      const size_t length =
          3 + (symbol == kLongMatchSymbol ? bits_.take(16) : read_value(symbol - 257, 4));
      const unsigned distance_code = TRY(distances_.read(bits_));
      const size_t distance = 1 + read_value(distance_code, 2);
      if (symbol > kLongMatchSymbol || distance > end_) {
        return bad_deflate64();
      }
      for (const size_t last = end_ + length; end_ < last; ++end_) {
        window[end_] = window[end_ - distance];
      }
    }
    return {};
  }

  BitReader bits_;
  State state_ = State::between_blocks;
  bool is_last_block_ = false;
  unsigned stored_bytes_ = 0;
  HuffmanCode literals_;
  HuffmanCode distances_;
  Buffer window_{kOutputBytes + kLongestMatch};  // A match or a stored block is never divided.
  size_t end_ = 0;
};

}  // namespace

std::unique_ptr<Stream> inflate64(Stream& input) {
  return std::make_unique<Deflate64Stream>(input);
}

}  // namespace stokefs
