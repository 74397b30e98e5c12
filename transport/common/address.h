// HOST:PORT, as written in flags and cluster files.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/result.h"

namespace stokefs {

struct Address {
  std::string host;
  uint16_t port = 0;

  // An IPv6 host goes in brackets: [::1]:7000.
  static Result<Address> parse(std::string_view text);

  [[nodiscard]] std::string text() const;
  [[nodiscard]] bool is_loopback() const;  // Going by how it is written.
  bool operator==(const Address&) const = default;
};

// Where a daemon listens, and what it tells others.
struct ListenOptions {
  Address listen{.host = "127.0.0.1"};

  // HOST or HOST:PORT. If empty, the listening address, or the host's name in place of a wildcard.
  std::string advertise;
};

// The address to tell others, for a daemon that is bound to `bound`.
Result<Address> advertised_address(const ListenOptions& options, const Address& bound);

std::string host_name();

}  // namespace stokefs
