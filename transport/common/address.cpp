#include "transport/common/address.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <climits>

#include "core/text.h"

namespace stokefs {

Result<Address> Address::parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) {
    host = host.substr(1, host.size() - 2);
  }
  const auto allowed = [&](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' ||
           (bracketed && (c == ':' || c == '%'));
  };
  const auto port = colon == std::string_view::npos
                        ? std::nullopt
                        : parse_number<uint16_t>(text.substr(colon + 1));
  if (!port || host.empty() || !std::ranges::all_of(host, allowed)) {
    return fail(Errc::invalid, "{} is not an address; write HOST:PORT, with a port up to 65535",
                quote(text));
  }
  return Address{.host = std::string(host), .port = *port};
}

std::string Address::text() const {
  return host.find_first_of(":%") == std::string::npos ? fmt::format("{}:{}", host, port)
                                                       : fmt::format("[{}]:{}", host, port);
}

bool Address::is_loopback() const {
  in_addr number{};
  const bool is_ipv4 = inet_pton(AF_INET, host.c_str(), &number) == 1;
  return host == "localhost" || host == "::1" || (is_ipv4 && host.starts_with("127."));
}

Result<Address> advertised_address(const ListenOptions& options, const Address& bound) {
  const std::string& given = options.advertise;
  if (given.empty()) {
    const bool wildcard = bound.host == "0.0.0.0" || bound.host == "::";
    return Address{.host = wildcard ? host_name() : bound.host, .port = bound.port};
  }
  const bool has_port = given.find(':') != std::string::npos && !given.ends_with(']');
  Address address = TRY(Address::parse(has_port ? given : given + ":0"));
  if (address.port == 0) {
    address.port = bound.port;
  }
  return address;
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace stokefs
