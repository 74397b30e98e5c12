#include "transport/common/tls.h"

#include "tests/support/support.h"

namespace stokefs {
namespace {

struct Wire {
  Wire(const Credential& held, const Credential& own)
      : client(held, Side::client, 100 * kKiB), server(own, Side::server) {}

  void carry(Tls& from, Tls& to) {
    const Bytes bytes = from.output().first(std::min(from.output().size(), to.space().size()));
    if (!bytes.empty()) {
      copy_bytes(bytes, to.space());
      to.space()[bytes.size() - 1] ^= static_cast<uint8_t>(tampers);
      seen += text_of(bytes);
      to.filled(bytes.size());
      from.sent(bytes.size());
    }
  }

  // Gives what the server has read.
  Result<std::string> send(std::string_view text) {
    std::string got;
    std::vector<uint8_t> piece(10 * kKiB);
    for (size_t sent = 0, turn = 0; got.size() < text.size() && turn < 1000; ++turn) {
      sent += sent < text.size() ? client.write(bytes_of(text.substr(sent))) : 0;
      carry(client, server);
      for (size_t count = TRY(server.read(piece)); count > 0; count = TRY(server.read(piece))) {
        got += text_of(Bytes(piece).first(count));
      }
      carry(server, client);
      TRY(client.read(piece));
    }
    return got;
  }

  Tls client;
  Tls server;
  std::string seen;
  bool tampers = false;
};

}  // namespace

TEST_CASE("TLS hides what it carries, across changes of its key, and notices tampering") {
  const Credential own{Key::random()};
  Wire wire(GENERATE(true, false) ? own : own.narrowed(Id::random(), 5), own);
  const std::string text = pattern(kMiB);
  CHECK((must(wire.send(text)) == text));
  CHECK(wire.seen.find(text.substr(5000, 16)) == std::string::npos);
  wire.tampers = true;
  CHECK(error_of(wire.send("more")).code == Errc::damaged);
}

TEST_CASE("TLS refuses another key, and a grant that has been edited") {
  const Credential own{Key::random()};
  Credential edited = own.narrowed(Id::random(), 5);
  edited.self.expires_unix_s = 0;
  CHECK(error_of(Wire(edited, own).send("text")).code == Errc::denied);
  CHECK(error_of(Wire({Key::random()}, own).send("text")).code == Errc::denied);
}

}  // namespace stokefs
