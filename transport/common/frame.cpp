#include "transport/common/frame.h"

#include <algorithm>
#include <cstddef>

#include "core/checksum.h"

namespace stokefs {
namespace {

constexpr uint32_t kFrameMagic = 0x464b5453;  // "STKF"
constexpr size_t kInboxBytes = 32 * kKiB;

uint32_t crc_of(const FrameHeader& header) {
  return crc32c(memory_of(header).first(offsetof(FrameHeader, header_crc)));
}

}  // namespace

Result<void> check_frame_body(const FrameHeader& header, const Message& message) {
  if (crc32c(bytes_of(message.body)) != header.body_crc) {
    return fail(Errc::damaged, "a message was damaged on the way");
  }
  return {};
}

std::string frame_prefix(const Message& message) {
  FrameHeader header{.magic = kFrameMagic,
                     .version = kProtocolVersion,
                     .kind = message.kind,
                     .call = message.call,
                     .body_bytes = static_cast<uint32_t>(message.body.size()),
                     .payload_bytes = static_cast<uint32_t>(message.payload_bytes()),
                     .body_crc = crc32c(bytes_of(message.body))};
  header.header_crc = crc_of(header);
  std::string prefix;
  prefix.reserve(sizeof(header) + message.body.size());
  prefix.append(text_of(memory_of(header))).append(message.body);
  return prefix;
}

Result<void> check_frame_header(const FrameHeader& header, const MessageLimits& limits) {
  if (header.magic != kFrameMagic || header.header_crc != crc_of(header)) {
    return fail(Errc::damaged, "the peer sent bytes that are not a StokeFS frame");
  }
  if (header.version != kProtocolVersion) {
    return fail(Errc::unsupported,
                "the peer speaks protocol version {} and this release speaks version {}",
                header.version, kProtocolVersion);
  }
  if (header.body_bytes > limits.body_bytes || header.payload_bytes > limits.payload_bytes) {
    return fail(Errc::invalid, "the peer sent an oversized frame");
  }
  return {};
}

Result<void> FrameReader::charge_frame() {
  const int64_t bytes = int64_t{header_.body_bytes} + header_.payload_bytes;
  if (!budget_ || std::cmp_less_equal(bytes, kInboxBytes)) {
    return {};
  }
  charge_ = {nullptr, [budget = budget_, bytes](void*) { budget->free_bytes += bytes; }};
  const int64_t left = budget_->free_bytes -= bytes;
  if (left < 0) {
    return fail(Errc::unavailable, "the grant has too many large messages on their way");
  }
  return {};
}

Result<void> FrameReader::begin_frame() {
  header_ = load<FrameHeader>(Bytes(inbox_).subspan(inbox_start_));
  inbox_start_ += sizeof(header_);
  TRY(check_frame_header(header_, limits_));
  TRY(charge_frame());
  message_ = {.kind = header_.kind, .call = header_.call};
  message_.body.resize(header_.body_bytes);
  if (auto expected = expected_.extract(header_.call);
      expected && expected.mapped().first.size() == header_.payload_bytes) {
    message_.payload.push_back(std::move(expected.mapped().first));
    unpack_ = std::move(expected.mapped().second);
  } else if (header_.payload_bytes > 0) {
    message_.payload.emplace_back(header_.payload_bytes);
  }
  received_ = 0;
  in_frame_ = true;
  return {};
}

// The next unfilled stretch of the frame's body or payload.
MutableBytes FrameReader::missing() {
  std::string& body = message_.body;
  if (received_ < body.size()) {
    return {reinterpret_cast<uint8_t*>(body.data()) + received_, body.size() - received_};
  }
  return message_.payload.empty() ? MutableBytes()
                                  : message_.payload[0].bytes().subspan(received_ - body.size());
}

Result<std::optional<Message>> FrameReader::next() {
  if (!in_frame_) {
    if (inbox_end_ - inbox_start_ < sizeof(FrameHeader)) {
      return {std::nullopt};
    }
    TRY(begin_frame());
  }
  for (MutableBytes gap = missing(); !gap.empty(); gap = missing()) {
    const size_t count = std::min(gap.size(), inbox_end_ - inbox_start_);
    if (count == 0) {
      return {std::nullopt};
    }
    copy_bytes(Bytes(inbox_).subspan(inbox_start_, count), gap);
    inbox_start_ += count;
    received_ += count;
  }
  in_frame_ = false;
  charge_.reset();
  TRY(check_frame_body(header_, message_));
  if (const auto unpack = std::exchange(unpack_, nullptr)) {
    Buffer& payload = message_.payload[0];
    payload = payload.slice(0, unpack(payload.bytes()));
    message_.is_unpacked = true;
  }
  return {std::move(message_)};
}

Result<std::optional<Message>> FrameReader::take_whole(const Buffer& bytes) {
  if (in_frame_ || inbox_start_ != inbox_end_ || bytes.size() < sizeof(FrameHeader)) {
    return {std::nullopt};
  }
  const auto header = load<FrameHeader>(bytes.bytes());
  TRY(check_frame_header(header, limits_));
  const size_t payload_start = sizeof(header) + header.body_bytes;
  if (payload_start + header.payload_bytes != bytes.size()) {
    return {std::nullopt};
  }
  Message message{
      .kind = header.kind,
      .call = header.call,
      .body = std::string(text_of(bytes.bytes().subspan(sizeof(header), header.body_bytes))),
      .payload = {bytes.slice(payload_start, header.payload_bytes)},
      .is_borrowed = true};
  TRY(check_frame_body(header, message));
  return {std::move(message)};
}

MutableBytes FrameReader::space() {
  filling_inbox_ = !in_frame_ || missing().size() < kInboxBytes;
  if (!filling_inbox_) {
    return missing();
  }
  inbox_.resize(kInboxBytes);
  copy_bytes(Bytes(inbox_).subspan(inbox_start_, inbox_end_ - inbox_start_), inbox_);
  inbox_end_ -= std::exchange(inbox_start_, 0);
  return MutableBytes(inbox_).subspan(inbox_end_);
}

void FrameReader::filled(size_t count) {
  (filling_inbox_ ? inbox_end_ : received_) += count;
}

}  // namespace stokefs
