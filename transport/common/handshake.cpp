#include "transport/common/handshake.h"

#include "transport/common/codec.h"
#include "transport/common/common_generated.h"

namespace stokefs {
namespace {

constexpr size_t kNonceBytes = 32;

// Ends the scope. Else any grant's holder could pass on, within TLS of their own, a handshake that
// they have seen in the clear.
constexpr const char* kWithinTls = "+tls";

std::vector<uint8_t> make_nonce() {
  std::vector<uint8_t> nonce(kNonceBytes);
  fill_random(nonce);
  return nonce;
}

std::string scope_of(const Id& grant) {
  return grant.empty() ? "cluster" : "grant";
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

ClientHandshake::ClientHandshake(const Credential& credential)
    : secret_(credential.secret()),
      hello_(encode(wire::HelloData{
          .nonce = make_nonce(),
          .credential = credential.self.grant,
          .scope = scope_of(credential.self.grant) + (credential.encrypts ? kWithinTls : ""),
          .expires_unix_s = credential.self.expires_unix_s,
          .job = credential.self.job,
          .is_background = credential.self.is_background,
          .gives_receipts = true})) {}

Result<std::optional<Message>> ClientHandshake::accept(const Message& message) {
  if (message.kind == kind::kFailure) {
    // Nothing that an unproven server says is believed, or shown.
    return decode_error(message.body).code == Errc::unsupported
               ? fail(Errc::denied, "it takes only encrypted connections")
               : fail(Errc::denied, "authentication failed: it does not accept this key");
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
  if (message.kind != kind::kHello || !hello || hello->nonce.size() != kNonceBytes ||
      hello->job.size() > kMaxJobBytes) {
    return out_of_turn();
  }
  if (hello->scope.ends_with(kWithinTls) != is_within_tls_) {
    return fail(Errc::denied, "the handshake was meant for another kind of connection");
  }
  if (hello->scope != scope_of(hello->credential) + (is_within_tls_ ? kWithinTls : "")) {
    return fail(Errc::denied, "the credential has a scope that this release does not know");
  }
  // One that has expired is let in, so that it can be told so by a server that it believes.
  peer_ = {hello->credential, hello->expires_unix_s, hello->job, hello->is_background};
  secret_ = Credential{cluster_key_}.secret_of(peer_);
  gives_receipts_ = hello->gives_receipts;
  hello_ = message.body;
  challenge_ = encode(wire::ChallengeData{.nonce = make_nonce()});
  return Message{.kind = kind::kChallenge, .body = challenge_};
}

}  // namespace stokefs
