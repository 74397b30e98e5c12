#include "transport/handshake.h"

#include <ctime>

#include "transport/codec.h"

namespace stokefs {
namespace {

constexpr size_t kNonceBytes = 32;
constexpr std::string_view kClusterScope = "cluster";

std::vector<uint8_t> make_nonce() {
  std::vector<uint8_t> nonce(kNonceBytes);
  fill_random(nonce);
  return nonce;
}

Key secret_for(const Key& cluster_key, const wire::HelloData& hello) {
  return cluster_key.derive({bytes_of("stokefs credential"), memory_of(hello.credential),
                             bytes_of(hello.scope), memory_of(hello.expires_unix_s)});
}

struct Transcript {
  const Key& secret;
  std::string_view hello;
  std::string_view challenge;

  [[nodiscard]] Key mac(std::string_view role) const {
    return secret.derive({bytes_of(role), bytes_of(hello), bytes_of(challenge)});
  }

  [[nodiscard]] Message proof(std::string_view role) const {
    const Key made = mac(role);
    return {.kind = kind::kProof,
            .body = encode(wire::ProofData{.mac = {made.bytes.begin(), made.bytes.end()}})};
  }

  Result<void> check(std::string_view role, const Message& message) const {
    const auto given = decode<wire::ProofData>(message.body);
    if (message.kind != kind::kProof || !given || !mac(role).matches(given->mac)) {
      return fail(Errc::denied, "authentication failed: the key is wrong");
    }
    return {};
  }
};

Error out_of_turn() {
  return fail(Errc::denied, "the peer did not begin with a handshake");
}

}  // namespace

ClientHandshake::ClientHandshake(const Key& cluster_key) {
  const wire::HelloData hello{.nonce = make_nonce(), .scope = std::string(kClusterScope)};
  secret_ = secret_for(cluster_key, hello);
  hello_ = encode(hello);
}

Result<std::optional<Message>> ClientHandshake::accept(const Message& message) {
  if (message.kind == kind::kFailure) {
    // Nothing that an unproven server says is believed, or shown.
    return fail(Errc::denied, "authentication failed: it does not accept this key");
  }
  if (!challenge_.empty()) {
    TRY(Transcript{secret_, hello_, challenge_}.check("server", message));
    return {std::nullopt};
  }
  if (message.kind != kind::kChallenge || !decode<wire::ChallengeData>(message.body)) {
    // Connecting to a free local port can connect a socket to itself.
    return fail(Errc::unavailable, "what answers there is not a StokeFS server");
  }
  challenge_ = message.body;
  return {Transcript{secret_, hello_, challenge_}.proof("client")};
}

Result<Message> ServerHandshake::accept(const Message& message) {
  if (!hello_.empty()) {
    const Transcript transcript{secret_, hello_, challenge_};
    TRY(transcript.check("client", message));
    complete_ = true;
    return transcript.proof("server");
  }
  const auto hello = decode<wire::HelloData>(message.body);
  if (message.kind != kind::kHello || !hello || hello->nonce.size() != kNonceBytes) {
    return out_of_turn();
  }
  if (hello->scope != kClusterScope) {
    return fail(Errc::denied, "the credential has a scope that this release does not know");
  }
  if (hello->expires_unix_s != 0 && hello->expires_unix_s < std::time(nullptr)) {
    return fail(Errc::denied, "the credential has expired");
  }
  secret_ = secret_for(cluster_key_, *hello);
  hello_ = message.body;
  challenge_ = encode(wire::ChallengeData{.nonce = make_nonce()});
  return Message{.kind = kind::kChallenge, .body = challenge_};
}

}  // namespace stokefs
