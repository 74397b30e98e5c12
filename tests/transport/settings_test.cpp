#include "tests/support/support.h"
#include "transport/cluster_file.h"

namespace stokefs {

TEST_CASE("addresses are read and written back") {
  for (const char* text : {"127.0.0.1:7000", "node-3.example:1", "ib0:0", "[::1]:65535"}) {
    CHECK(must(Address::parse(text)).text() == text);
  }
  for (const char* text : {"", "host", ":80", "host:", "host:65536", "::1:80", "a b:1"}) {
    CHECK(mentions(error_of(Address::parse(text)), "HOST:PORT"));
  }
}

TEST_CASE("a daemon tells others an address that they can reach") {
  CHECK(must(advertised_address({}, {"10.0.0.1", 5})).text() == "10.0.0.1:5");
  CHECK(must(advertised_address({}, {"0.0.0.0", 5})).host == host_name());
  CHECK(must(advertised_address({.advertise = "outer"}, {"0.0.0.0", 5})).text() == "outer:5");
  CHECK(must(advertised_address({.advertise = "outer:9"}, {"0.0.0.0", 5})).text() == "outer:9");
}

TEST_CASE("a cluster file is private, and reads back") {
  const TempDir folder;
  const ClusterFile written{{"::1", 7000}, {Key::random()}, folder.path() / kClusterFileName};
  must(written.write());
  const ClusterFile read = must(ClusterFile::read(written.path));
  CHECK(read.meta == written.meta);
  CHECK(read.credential.key.bytes == written.credential.key.bytes);
  CHECK(std::filesystem::status(written.path).permissions() == std::filesystem::perms(0600));
}

TEST_CASE("a cluster file survives editors, and newer settings") {
  const std::string text = fmt::format(
      "\xEF\xBB\xBF# café\r\nkey = '{}'\r\nlater = 1\r\nmeta=\"a:1\"", Key::random().hex());
  CHECK(must(ClusterFile::parse(text)).meta.text() == "a:1");
}

TEST_CASE("a bad cluster file is explained without showing the key") {
  const std::string key = Key::random().hex();
  CHECK(mentions(error_of(ClusterFile::parse("")), "meta"));
  CHECK(mentions(error_of(ClusterFile::parse("format = 3")), "format 3"));
  CHECK(mentions(error_of(ClusterFile::parse("1.\xca\x9f")), "line 1"));
  CHECK(mentions(error_of(ClusterFile::parse("meta = \"a:1\"\nkey = \"12\"")), "64 hexadecimal"));
  const Error unquoted = error_of(ClusterFile::parse("meta = \"a:1\"\nkey = g" + key));
  CHECK(mentions(unquoted, "line 2"));
  CHECK_FALSE(mentions(unquoted, key.substr(0, 8)));
}

}  // namespace stokefs
