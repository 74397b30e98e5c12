#include "transport/common/frame.h"

#include "tests/support/property.h"

namespace stokefs {
namespace {

// Feeds the stream in pieces of at most `step` bytes.
Result<std::vector<Message>> read_stream(std::string_view stream, size_t step,
                                         MessageLimits limits = kMessageLimits) {
  FrameReader reader;
  reader.set_limits(limits);
  std::vector<Message> messages;
  while (true) {
    if (auto message = TRY(reader.next())) {
      messages.push_back(std::move(*message));
    } else if (stream.empty()) {
      return messages;
    } else {
      const MutableBytes space = reader.space();
      const size_t count = std::min({step, stream.size(), space.size()});
      copy_bytes(bytes_of(stream.substr(0, count)), space);
      reader.filled(count);
      stream.remove_prefix(count);
    }
  }
}

}  // namespace

TEST_CASE("messages come out whole however the stream is cut") {
  for_all([](const std::vector<std::string>& bodies) {
    std::string stream;
    std::vector<std::string> payloads;
    for (const std::string& body : bodies) {
      const size_t size = any_between(0, 8) == 0 ? any_between(0, 100'000) : 0;
      const std::string& payload = payloads.emplace_back(pattern(size, size));
      stream += frame_prefix({.kind = 20,
                              .call = payloads.size(),
                              .body = body,
                              .payload = {Buffer::copy_of(bytes_of(payload))}});
      stream += payload;
    }
    const auto messages = must(read_stream(stream, any_between(1, 3000)));
    RC_ASSERT(messages.size() == bodies.size());
    for (size_t i = 0; i < bodies.size(); ++i) {
      const Buffer payload = messages[i].received_payload();
      RC_ASSERT(messages[i].call == i + 1 && messages[i].body == bodies[i]);
      RC_ASSERT(text_of(payload.bytes()) == payloads[i]);
    }
  });
}

TEST_CASE("a flipped bit anywhere in a frame's header or body is caught") {
  const std::string frame = frame_prefix({.kind = 20, .call = 7, .body = "a body"});
  for (size_t bit = 0; bit < 8 * frame.size(); ++bit) {
    std::string damaged = frame;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << (bit % 8)));
    CHECK(error_of(read_stream(damaged, 64)).code == Errc::damaged);
  }
}

TEST_CASE("an oversized frame is refused on its header alone") {
  const std::string frame = frame_prefix({.body = pattern(kHandshakeLimits.body_bytes + 1)});
  CHECK(mentions(error_of(read_stream(frame.substr(0, sizeof(FrameHeader)), 64, kHandshakeLimits)),
                 "oversized"));
}

}  // namespace stokefs
