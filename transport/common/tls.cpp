#include "transport/common/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>

#include "transport/common/codec.h"
#include "transport/common/frame.h"
#include "transport/common/handshake.h"

namespace stokefs {

// Tells the server, in the clear, which key the client has.
struct PskIdentity {
  Id grant;
  int64_t expires_unix_s = 0;
};

struct TlsKeys {
  Credential credential;
  PskIdentity identity;
};

namespace {

constexpr size_t kBufferBytes = 256 * kKiB;  // For each direction.
constexpr size_t kKeyUpdateBytes = 256;
constexpr const char* kCipher = "TLS_AES_128_GCM_SHA256";
constexpr std::array<uint8_t, 2> kCipherCode{0x13, 0x01};
constexpr uint8_t kHandshakeRecord = 0x16;

const TlsKeys& keys_of(SSL* connection) {
  return *static_cast<const TlsKeys*>(SSL_get_app_data(connection));
}

SSL_SESSION* session_with(SSL* connection, const Key& secret) {
  const Key key = secret.derive({bytes_of("stokefs tls")});
  const SSL_CIPHER* cipher = SSL_CIPHER_find(connection, kCipherCode.data());
  SSL_SESSION* session = SSL_SESSION_new();
  if (session == nullptr || cipher == nullptr ||
      SSL_SESSION_set1_master_key(session, key.bytes.data(), key.bytes.size()) != 1 ||
      SSL_SESSION_set_cipher(session, cipher) != 1 ||
      SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) != 1) {
    SSL_SESSION_free(session);
    return nullptr;
  }
  return session;
}

int offer_key(SSL* connection, const EVP_MD* /*digest*/, const unsigned char** identity,
              size_t* length, SSL_SESSION** session) {
  const TlsKeys& keys = keys_of(connection);
  *identity = memory_of(keys.identity).data();
  *length = sizeof(PskIdentity);
  *session = session_with(connection, keys.credential.secret());
  return *session == nullptr ? 0 : 1;
}

int find_key(SSL* connection, const unsigned char* identity, size_t length, SSL_SESSION** session) {
  if (length != sizeof(PskIdentity)) {
    return 0;
  }
  const auto named = load<PskIdentity>({identity, length});
  *session = session_with(
      connection, keys_of(connection).credential.secret_of({named.grant, named.expires_unix_s}));
  return *session == nullptr ? 0 : 1;
}

// Null if OpenSSL refuses.
SSL_CTX* shared_context() {
  static SSL_CTX* const context = []() -> SSL_CTX* {
    SSL_CTX* made = SSL_CTX_new(TLS_method());
    if (made == nullptr || SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) != 1 ||
        SSL_CTX_set_ciphersuites(made, kCipher) != 1) {
      SSL_CTX_free(made);
      return nullptr;
    }
    SSL_CTX_clear_options(made, SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_num_tickets(made, 0);
    SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(made, SSL_MODE_ENABLE_PARTIAL_WRITE);
    SSL_CTX_set_psk_use_session_callback(made, offer_key);
    SSL_CTX_set_psk_find_session_callback(made, find_key);
    return made;
  }();
  return context;
}

std::string last_reason() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason == nullptr ? "it gives no reason" : reason;
}

}  // namespace

struct Tls::State {
  TlsKeys keys;
  std::unique_ptr<BIO, decltype(&BIO_free)> network{nullptr, BIO_free};
  std::unique_ptr<SSL, decltype(&SSL_free)> connection{nullptr, SSL_free};
  bool was_established = false;
};

Tls::Tls(const Credential& credential, Side side, uint64_t bytes_per_key)
    : state_(std::make_unique<State>(
          State{{credential, {credential.self.grant, credential.self.expires_unix_s}}})),
      bytes_per_key_(bytes_per_key) {
  BIO* inner = nullptr;
  BIO* outer = nullptr;
  STOKEFS_CHECK(BIO_new_bio_pair(&inner, kBufferBytes, &outer, kBufferBytes) == 1);
  state_->network.reset(outer);
  SSL* connection = shared_context() == nullptr ? nullptr : SSL_new(shared_context());
  if (connection == nullptr) {
    BIO_free(inner);
    soundness_ = fail(Errc::unsupported, "OpenSSL cannot do TLS 1.3 here: {}", last_reason());
    return;
  }
  state_->connection.reset(connection);
  SSL_set_bio(connection, inner, inner);
  SSL_set_app_data(connection, &state_->keys);
  if (side == Side::server) {
    SSL_set_accept_state(connection);
    return;
  }
  SSL_set_connect_state(connection);
  // A server that passes over the key must show a certificate, and none is accepted.
  SSL_set_verify(connection, SSL_VERIFY_PEER, [](int, X509_STORE_CTX*) { return 0; });
}

Tls::~Tls() = default;

void Tls::note_failure(int outcome) {
  const int cause = SSL_get_error(state_->connection.get(), outcome);
  if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE) {
    return;
  }
  soundness_ =
      is_established()
          ? fail(Errc::damaged, "encrypted bytes were changed on the way ({})", last_reason())
          : fail(Errc::denied, "authentication failed: the keys differ ({})", last_reason());
}

Result<size_t> Tls::read(MutableBytes into) {
  TRY(Result<void>(soundness_));
  size_t count = 0;
  ERR_clear_error();
  if (const int outcome = SSL_read_ex(state_->connection.get(), into.data(), into.size(), &count);
      outcome != 1) {
    note_failure(outcome);
    TRY(Result<void>(soundness_));
  }
  state_->was_established |= count > 0;
  return count;
}

size_t Tls::write(Bytes bytes) {
  if (!soundness_) {
    return 0;
  }
  SSL* connection = state_->connection.get();
  size_t count = 0;
  ERR_clear_error();
  if (const int outcome = SSL_write_ex(connection, bytes.data(), bytes.size(), &count);
      outcome != 1) {
    note_failure(outcome);
    return 0;
  }
  // An update that had to wait for room would hold up reads too.
  bytes_with_key_ += count;
  if (bytes_with_key_ >= bytes_per_key_ &&
      BIO_ctrl_get_write_guarantee(SSL_get_wbio(connection)) >= kKeyUpdateBytes &&
      SSL_key_update(connection, SSL_KEY_UPDATE_NOT_REQUESTED) == 1) {
    SSL_do_handshake(connection);
    bytes_with_key_ = 0;
  }
  return count;
}

MutableBytes Tls::space() {
  char* start = nullptr;
  const int count = BIO_nwrite0(state_->network.get(), &start);
  return {reinterpret_cast<uint8_t*>(start), static_cast<size_t>(std::max(count, 0))};
}

void Tls::filled(size_t count) {
  char* start = nullptr;
  BIO_nwrite(state_->network.get(), &start, static_cast<int>(count));
  if (!std::exchange(has_heard_, true) && SSL_is_server(state_->connection.get()) == 1 &&
      *start != kHandshakeRecord) {
    has_plain_peer_ = true;
    soundness_ = fail(Errc::denied, "the peer does not encrypt");
  }
}

Bytes Tls::output() {
  char* start = nullptr;
  const int count =
      BIO_ctrl_pending(state_->network.get()) == 0 ? 0 : BIO_nread0(state_->network.get(), &start);
  return {reinterpret_cast<const uint8_t*>(start), static_cast<size_t>(std::max(count, 0))};
}

void Tls::sent(size_t count) {
  char* start = nullptr;
  BIO_nread(state_->network.get(), &start, static_cast<int>(count));
}

std::string Tls::last_words() {
  if (!has_plain_peer_) {
    return std::string(text_of(output()));
  }
  return frame_prefix(
      {.kind = kind::kFailure, .body = encode_error({Errc::unsupported, "it needs TLS"})});
}

bool Tls::is_established() const {
  return state_->was_established;
}

}  // namespace stokefs
