#include "transfer/s3/signature.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <array>

#include "core/text.h"

namespace stokefs {
namespace {

using Sha256 = std::array<uint8_t, SHA256_DIGEST_LENGTH>;

std::string sha256_hex(Bytes bytes) {
  Sha256 hash{};
  SHA256(bytes.data(), bytes.size(), hash.data());
  return fmt::format("{:02x}", fmt::join(hash, ""));
}

Sha256 hmac_sha256(Bytes key, std::string_view text) {
  Sha256 code{};
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(text).data(), text.size(),
       code.data(), nullptr);
  return code;
}

}  // namespace

void sign(HttpRequest& request, const AwsKeys& keys, const SigningScope& scope) {
  if (keys.access_key.empty()) {
    return;
  }
  const std::string time = fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(scope.now));
  const std::string payload_hash = sha256_hex(request.body);
  request.headers.push_back(fmt::format("Host: {}", request.authority()));
  request.headers.push_back("x-amz-content-sha256: " + payload_hash);
  request.headers.push_back("x-amz-date: " + time);
  if (!keys.token.empty()) {
    request.headers.push_back("x-amz-security-token: " + keys.token);
  }

  std::map<std::string, std::string_view> headers;
  for (const std::string_view header : request.headers) {
    const size_t colon = header.find(": ");
    headers[lower_case(header.substr(0, colon))] = header.substr(colon + 2);
  }
  headers.erase("accept-encoding");  // Google's front ends add to it.
  std::string lines;
  std::string names;
  for (const auto& [name, value] : headers) {
    lines += fmt::format("{}:{}\n", name, value);
    names += (names.empty() ? "" : ";") + name;
  }
  const std::string canonical = fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, request.path,
                                            request.query, lines, names, payload_hash);

  const std::string_view day = std::string_view(time).substr(0, 8);
  const std::string path = fmt::format("{}/{}/{}/aws4_request", day, scope.region, scope.service);
  Sha256 key = hmac_sha256(bytes_of("AWS4" + keys.secret_key), day);
  for (const std::string_view step :
       {scope.region, scope.service, std::string_view("aws4_request")}) {
    key = hmac_sha256(key, step);
  }
  const Sha256 signature = hmac_sha256(key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, path,
                                                        sha256_hex(bytes_of(canonical))));
  request.headers.push_back(fmt::format(
      "Authorization: AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={:02x}",
      keys.access_key, path, names, fmt::join(signature, "")));
}

void add_body_digest(HttpRequest& request) {
  std::array<uint8_t, 16> digest{};
  std::array<uint8_t, 25> base64{};
  // A system in FIPS mode has no MD5.
  if (EVP_Digest(request.body.data(), request.body.size(), digest.data(), nullptr, EVP_md5(),
                 nullptr) == 1) {
    const int length = EVP_EncodeBlock(base64.data(), digest.data(), digest.size());
    request.headers.push_back(fmt::format("Content-MD5: {}", text_of(Bytes(base64).first(length))));
  }
}

}  // namespace stokefs
