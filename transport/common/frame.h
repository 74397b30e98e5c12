// Messages as frames on a byte stream. docs/formats.md has the layout.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "transport/common/channel.h"

namespace stokefs {

constexpr uint16_t kProtocolVersion = 1;

struct FrameHeader {
  uint32_t magic = 0;
  uint16_t version = 0;
  uint16_t kind = 0;
  uint64_t call = 0;
  uint32_t body_bytes = 0;
  uint32_t payload_bytes = 0;
  uint32_t body_crc = 0;
  uint32_t header_crc = 0;  // Of the fields above.
};

// The header and the body; the payload follows them on the stream.
std::string frame_prefix(const Message& message);

Result<void> check_frame_header(const FrameHeader& header, const MessageLimits& limits);
Result<void> check_frame_body(const FrameHeader& header, const Message& message);

// Cuts a byte stream into messages. Small frames are read many at a time, and a large payload goes
// straight into its buffer. After an error the stream is beyond repair.
class FrameReader {
 public:
  void set_limits(MessageLimits limits) { limits_ = limits; }
  void set_budget(std::shared_ptr<ReceivingBudget> budget) { budget_ = std::move(budget); }

  // As ExpectedReply says, for the next message with that call's number.
  void expect(uint64_t call, Buffer memory, ExpectedReply::Unpack unpack) {
    expected_[call] = {std::move(memory), std::move(unpack)};
  }

  // The next whole message, if there is one.
  Result<std::optional<Message>> next();

  // Once next() has run dry: if these bytes are exactly the next frame, its message, with the
  // payload borrowed from them. Else they must be passed in as any others.
  Result<std::optional<Message>> take_whole(const Buffer& bytes);

  // Once next() has run dry: where to put more bytes, and then how many were put there.
  MutableBytes space();
  void filled(size_t count);

 private:
  Result<void> begin_frame();
  Result<void> charge_frame();
  MutableBytes missing();

  MessageLimits limits_ = kHandshakeLimits;
  std::shared_ptr<ReceivingBudget> budget_;
  std::shared_ptr<void> charge_;  // Of the frame under way.
  std::vector<uint8_t> inbox_;
  size_t inbox_start_ = 0;
  size_t inbox_end_ = 0;
  bool filling_inbox_ = true;

  std::map<uint64_t, std::pair<Buffer, ExpectedReply::Unpack>> expected_;

  bool in_frame_ = false;
  ExpectedReply::Unpack unpack_;
  FrameHeader header_;
  Message message_;
  size_t received_ = 0;  // Of the body and then the payload.
};

}  // namespace stokefs
