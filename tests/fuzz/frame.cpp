#include "transport/common/frame.h"

#include <algorithm>

#include "core/checksum.h"
#include "tests/fuzz/fuzz.h"

void stokefs::fuzz(Bytes input) {
  // A header with mutated fields and a right checksum, and then whatever the input is.
  const std::string prefix = frame_prefix({.kind = 20, .payload = {Buffer(9)}});
  std::vector<uint8_t> stream(prefix.begin(), prefix.end());
  const MutableBytes fields = MutableBytes(stream).first(offsetof(FrameHeader, header_crc));
  mutate(fields, few(input));
  copy_bytes(memory_of(crc32c(fields)), MutableBytes(stream).subspan(fields.size()));
  stream.insert(stream.end(), input.begin(), input.end());

  constexpr MessageLimits kLimits{.body_bytes = 1000, .payload_bytes = 100'000};
  FrameReader reader;
  reader.set_limits(kLimits);
  for (Bytes rest = stream; !rest.empty();) {
    const auto next = reader.next();
    if (!next) {
      return;
    }
    if (const auto& message = *next) {
      STOKEFS_CHECK(message->body.size() <= kLimits.body_bytes &&
                    message->payload_bytes() <= kLimits.payload_bytes);
      continue;
    }
    const MutableBytes space = reader.space();
    const size_t count = std::min({space.size(), rest.size(), size_t{1} + rest[0]});
    copy_bytes(rest.first(count), space);
    reader.filled(count);
    rest = rest.subspan(count);
  }
}
