#include "fs/s3/connection.h"

#include <curl/curl.h>
#include <fmt/ranges.h>
#include <sodium.h>

#include <algorithm>
#include <array>
#include <pugixml.hpp>

#include "core/id.h"
#include "core/text.h"

namespace stokefs {
namespace {

constexpr size_t kMaxBodyBytes = 16 * kMiB;
constexpr Duration kFirstPause = 100ms;
constexpr Duration kLongestPause = 5s;
constexpr Duration kLongestSilence = 20s;
constexpr Duration kLongestSlowSilence = 10min;

// An endpoint that has never answered is more likely wrong than restarting.
constexpr Duration kFirstContactPatience = 3s;

// libcurl 7.88 signs the payload's hash only if it is given this header.
std::string payload_header(Bytes body) {
  std::array<uint8_t, crypto_hash_sha256_BYTES> hash{};
  crypto_hash_sha256(hash.data(), body.data(), body.size());
  return fmt::format("x-amz-content-sha256: {:02x}", fmt::join(hash, ""));
}

// libcurl would resolve these and ask for another object. Its newer releases sign nothing once
// they are told not to, so only such keys are given up.
void keep_dots(CURL* handle, std::string_view key) {
  const auto is_dots = [](std::string_view part) { return part == "." || part == ".."; };
  curl_easy_setopt(handle, CURLOPT_PATH_AS_IS,
                   std::ranges::any_of(split(key, '/'), is_dots) ? 1L : 0L);
}

void set_method(CURL* handle, const S3Request& request) {
  const std::string_view method = request.method;
  curl_easy_setopt(handle, CURLOPT_NOBODY, method == "HEAD" ? 1L : 0L);
  if (method == "PUT" || method == "POST") {
    curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE,
                     static_cast<curl_off_t>(request.body.size()));
    curl_easy_setopt(handle, CURLOPT_POSTFIELDS,
                     request.body.empty() ? "" : text_of(request.body).data());
  }
  if (method == "PUT" || method == "DELETE") {
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request.method);
  }
}

struct Transfer {
  CURL* handle = nullptr;
  MutableBytes into;
  S3Response response;
};

size_t on_body(const char* data, size_t /*one*/, size_t count, void* context) {
  auto& [handle, into, response] = *static_cast<Transfer*>(context);
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &response.status);
  if (into.empty() || response.status / 100 != 2) {
    response.body.append(data, count);
    return response.body.size() > kMaxBodyBytes ? 0 : count;
  }
  const size_t before = std::exchange(response.received_bytes, response.received_bytes + count);
  if (response.received_bytes > into.size()) {
    return 0;
  }
  copy_bytes(bytes_of({data, count}), into.subspan(before));
  return count;
}

size_t on_header(const char* data, size_t /*one*/, size_t count, void* context) {
  std::string_view line(data, count);
  line = line.substr(0, line.find_last_not_of(" \r\n") + 1);
  if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    static_cast<Transfer*>(context)->response.headers[lower_case(line.substr(0, colon))] =
        line.substr(std::min(line.size(), line.find_first_not_of(' ', colon + 1)));
  }
  return count;
}

int on_progress(void* halt, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/,
                curl_off_t /*sent*/) {
  return static_cast<const Halt*>(halt)->is_raised() ? 1 : 0;
}

bool is_passing(CURLcode code) {
  constexpr std::array kPassing{
      CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT,   CURLE_OPERATION_TIMEDOUT,
      CURLE_PARTIAL_FILE,         CURLE_GOT_NOTHING,       CURLE_SEND_ERROR,
      CURLE_RECV_ERROR,           CURLE_SSL_CONNECT_ERROR, CURLE_HTTP2,
      CURLE_HTTP2_STREAM};
  return std::ranges::count(kPassing, code) > 0;
}

// libcurl 7.88 signs the query as it is given, so it is sorted and encoded here.
std::string path_and_query(const S3Request& request) {
  std::string text = "/" + percent_encoded(request.key, true);
  char separator = '?';
  for (const auto& [name, value] : request.query) {
    text +=
        fmt::format("{}{}={}", std::exchange(separator, '&'), name, percent_encoded(value, false));
  }
  return text;
}

}  // namespace

std::string percent_encoded(std::string_view text, bool keep_slashes) {
  std::string encoded;
  for (const unsigned char byte : text) {
    if (std::isalnum(byte) != 0 ||
        std::string_view("-._~").find(static_cast<char>(byte)) != std::string_view::npos ||
        (byte == '/' && keep_slashes)) {
      encoded += static_cast<char>(byte);
    } else {
      encoded += fmt::format("%{:02X}", byte);
    }
  }
  return encoded;
}

S3Connection::S3Connection(S3Settings settings, std::string bucket, Duration patience,
                           const Halt& halt)
    : settings_(std::move(settings)),
      bucket_(std::move(bucket)),
      patience_(patience),
      halt_(halt),
      region_(settings_.region) {
  [[maybe_unused]] static const CURLcode once = curl_global_init(CURL_GLOBAL_DEFAULT);
}

Result<S3Response> S3Connection::perform(const S3Request& request) {
  std::optional<Deadline> first_failure;
  for (Duration pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    auto response = attempt(request);
    TRY(halt_.check());
    if (response || response.error().code != Errc::unavailable) {
      return response;
    }
    first_failure = first_failure.value_or(Clock::now());
    const Duration waited = Clock::now() - *first_failure;
    if (waited >= (has_answered_ ? patience_ : std::min(patience_, kFirstContactPatience))) {
      return fail(Errc::unavailable,
                  "{}; gave up after {}.\nCheck the service and --endpoint, or raise --timeout.",
                  response.error().message, format_duration(waited));
    }
    // At random, so that many threads do not all come back at once.
    TRY(halt_.pause(pause / 2 + pause * static_cast<int>(Id::random().low % 512) / 1024));
  }
}

std::string S3Connection::service_url(const std::string& region) const {
  if (!settings_.endpoint.empty()) {
    return fmt::format("{}/{}", settings_.endpoint, bucket_);
  }
  const std::string host =
      fmt::format("s3.{}.amazonaws.com{}", region, region.starts_with("cn-") ? ".cn" : "");
  // The certificate does not cover a bucket with a dot.
  return bucket_.find_first_of("._") == std::string::npos
             ? fmt::format("https://{}.{}", bucket_, host)
             : fmt::format("https://{}/{}", host, bucket_);
}

void S3Connection::configure(void* handle, const std::string& region) const {
  const long silence_s = std::max<long>(1, std::min(patience_, kLongestSilence) / 1s);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "stokefs");
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, static_cast<long>(256 * kKiB));
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, silence_s);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, silence_s);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, on_progress);
  curl_easy_setopt(handle, CURLOPT_XFERINFODATA, &halt_);
  curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
  if (!settings_.ca_bundle.empty()) {
    curl_easy_setopt(handle, CURLOPT_CAINFO, settings_.ca_bundle.c_str());
  }
  if (!settings_.access_key.empty()) {
    curl_easy_setopt(handle, CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:s3", region).c_str());
    curl_easy_setopt(handle, CURLOPT_USERNAME, settings_.access_key.c_str());
    curl_easy_setopt(handle, CURLOPT_PASSWORD, settings_.secret_key.c_str());
  }
}

Result<S3Response> S3Connection::attempt(const S3Request& request) {
  std::unique_lock lock(mutex_);
  const std::string region = region_;
  if (idle_.empty()) {
    idle_.emplace_back(curl_easy_init(), curl_easy_cleanup);
  }
  Handle handle = std::move(idle_.back());
  idle_.pop_back();
  lock.unlock();
  if (!handle) {
    return fail(Errc::io, "libcurl cannot start");
  }

  curl_slist* headers = curl_slist_append(nullptr, payload_header(request.body).c_str());
  for (const std::string& header : request.headers) {
    headers = curl_slist_append(headers, header.c_str());
  }
  if (!settings_.token.empty()) {
    headers = curl_slist_append(headers, ("x-amz-security-token: " + settings_.token).c_str());
  }
  Transfer transfer{.handle = handle.get(), .into = request.into};
  std::array<char, CURL_ERROR_SIZE> problem{};
  configure(handle.get(), region);
  curl_easy_setopt(handle.get(), CURLOPT_URL,
                   (service_url(region) + path_and_query(request)).c_str());
  keep_dots(handle.get(), request.key);
  set_method(handle.get(), request);
  if (request.is_slow) {
    curl_easy_setopt(handle.get(), CURLOPT_LOW_SPEED_TIME,
                     static_cast<long>(kLongestSlowSilence / 1s));
  }
  curl_easy_setopt(handle.get(), CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(handle.get(), CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(handle.get(), CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(handle.get(), CURLOPT_ERRORBUFFER, problem.data());
  const CURLcode code = curl_easy_perform(handle.get());
  S3Response& response = transfer.response;
  curl_easy_getinfo(handle.get(), CURLINFO_RESPONSE_CODE, &response.status);
  curl_easy_reset(handle.get());
  curl_slist_free_all(headers);
  lock.lock();
  idle_.push_back(std::move(handle));
  lock.unlock();

  has_answered_ = has_answered_ || response.status != 0;
  if (code != CURLE_OK && response.received_bytes <= request.into.size()) {
    return fail(is_passing(code) ? Errc::unavailable : Errc::io, "{}: {}", service_url(region),
                problem.front() != '\0' ? problem.data() : curl_easy_strerror(code));
  }
  if (response.status / 100 != 2) {
    return refusal(response, region);
  }
  return std::move(response);
}

Error S3Connection::refusal(S3Response& response, const std::string& region) {
  pugi::xml_document document;
  document.load_buffer(response.body.data(), response.body.size());
  const pugi::xml_node details = document.child("Error");
  const std::string_view code = details.child_value("Code");
  Error error = fail(Errc::io, "S3 answered {}", response.status);
  if (!code.empty()) {
    error.message += fmt::format(", {}: {}", quote(code), quote(details.child_value("Message")));
  }
  std::string right_region = response.headers["x-amz-bucket-region"];
  right_region = right_region.empty() ? details.child_value("Region") : right_region;
  const long status = response.status;
  if ((status == 301 || status == 307 || status == 400) && !right_region.empty() &&
      right_region != region && percent_encoded(right_region, false) == right_region &&
      right_region.find('.') == std::string::npos) {
    const std::scoped_lock lock(mutex_);
    region_ = right_region;
    error.code = Errc::unavailable;
  } else if ((status >= 500 && status != 501) || status == 429 || status == 408 ||
             code == "RequestTimeout") {
    error.code = Errc::unavailable;
  } else if (status == 401 || status == 403) {
    error.code = Errc::denied;
    return error.with_remedy(
        settings_.access_key.empty()
            ? "No keys were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            : "Check the AWS keys, their rights, and this machine's clock.");
  } else if (status == 404) {
    error.code = Errc::not_found;
  } else if (code == "KeyTooLongError" || code.ends_with("InvalidObjectName")) {
    error.code = Errc::name_too_long;
  } else if (status == 412 || status == 416) {
    error.code = Errc::conflict;
  } else if (status == 501) {
    error.code = Errc::unsupported;
  }
  return error;
}

}  // namespace stokefs
