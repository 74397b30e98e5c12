// How both ends of a connection prove that they hold the key, without sending it.
//
//   client: Hello (nonce, credential)     server: Challenge (nonce)
//   client: Proof                         server: Proof, or a failure
//
// The secret is derived from the cluster's key and the credential, and each proof covers both
// nonces and its sender's role. No I/O happens here.
#pragma once

#include <optional>

#include "transport/common/channel.h"

namespace stokefs {

// Message kinds below 16 belong to the transport; services number their methods from there.
namespace kind {
constexpr uint16_t kHello = 1;
constexpr uint16_t kChallenge = 2;
constexpr uint16_t kProof = 3;
constexpr uint16_t kReply = 4;
constexpr uint16_t kFailure = 5;
constexpr uint16_t kLentReply = 6;  // A reply that the client answers with a receipt.
constexpr uint16_t kReceipt = 7;
constexpr uint16_t kPing = 8;  // Any server that runs answers it at once.
}  // namespace kind

class ClientHandshake {
 public:
  explicit ClientHandshake(const Credential& credential);

  [[nodiscard]] Message hello() const { return {.kind = kind::kHello, .body = hello_}; }

  // The next message to send, or none once the server has proved itself.
  Result<std::optional<Message>> accept(const Message& message);

 private:
  Key secret_;
  std::string hello_;
  std::string challenge_;
};

class ServerHandshake {
 public:
  explicit ServerHandshake(const Key& cluster_key, bool is_within_tls = false)
      : cluster_key_(cluster_key), is_within_tls_(is_within_tls) {}

  // The answer to send.
  Result<Message> accept(const Message& message);

  [[nodiscard]] bool complete() const { return complete_; }
  [[nodiscard]] const Peer& peer() const { return peer_; }
  [[nodiscard]] bool peer_gives_receipts() const { return gives_receipts_; }

 private:
  Key cluster_key_;
  bool is_within_tls_;
  Peer peer_;
  Key secret_;
  std::string hello_;
  std::string challenge_;
  bool complete_ = false;
  bool gives_receipts_ = false;
};

}  // namespace stokefs
