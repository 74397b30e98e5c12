#include "transport/common/handshake.h"

#include "tests/fuzz/fuzz.h"

void stokefs::fuzz(Bytes input) {
  // The two ends hold different keys, and the input tampers with what passes between them.
  const auto tampered = [&](Message message) {
    mutate({reinterpret_cast<uint8_t*>(message.body.data()), message.body.size()}, few(input));
    input = input.subspan(few(input).size() / 2);
    return message;
  };
  ClientHandshake client(Credential{Key{{1}}});
  ServerHandshake server(Key{{2}});
  if (const auto challenge = server.accept(tampered(client.hello()))) {
    const auto answer = client.accept(tampered(*challenge));
    if (const auto proof = answer ? *answer : std::nullopt) {
      STOKEFS_CHECK(!server.accept(tampered(*proof)));
      STOKEFS_CHECK(!client.accept(tampered(*proof)));
    }
  }
  for (const uint16_t each : {kind::kHello, kind::kChallenge, kind::kProof, kind::kFailure}) {
    const Message message{.kind = each, .body = std::string(text_of(input))};
    std::ignore = server.accept(message);
    std::ignore = client.accept(message);
  }
  STOKEFS_CHECK(!server.complete());
}
