// AWS's signature, version 4. libcurl has one too, but its releases disagree about "+" in a query
// and about ".." in a path.
#pragma once

#include <ctime>

#include "transport/http/http_client.h"

namespace stokefs {

struct AwsKeys {
  std::string access_key;  // Empty for unsigned requests.
  std::string secret_key;
  std::string token;
  std::time_t expires_unix_s = 0;  // 0 if that is not known.
  bool is_ambient = false;         // The machine's or the container's, which nobody has asked for.

  bool operator==(const AwsKeys&) const = default;
};

struct SigningScope {
  std::string_view region;
  std::string_view service;
  std::time_t now = std::time(nullptr);
};

// Adds the headers that sign all that the request has so far.
void sign(HttpRequest& request, const AwsKeys& keys, const SigningScope& scope);

// Adds Content-MD5, without which a bucket with Object Lock takes no data.
void add_body_digest(HttpRequest& request);

}  // namespace stokefs
