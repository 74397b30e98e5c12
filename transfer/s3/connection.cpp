#include "transfer/s3/connection.h"

#include <algorithm>
#include <pugixml.hpp>

#include "core/backoff.h"
#include "core/id.h"
#include "core/text.h"
#include "transfer/s3/key_cache.h"

namespace stokefs {
namespace {

constexpr Backoff kRetryPauses(100ms, 5s);
constexpr Duration kLongestSilence = 20s;
constexpr Duration kLongestSlowSilence = 10min;

// An endpoint that has never answered is more likely wrong than restarting.
constexpr Duration kFirstContactPatience = 3s;

// Between the functions here: S3 has said that the keys have expired.
constexpr Errc kExpiredKeys = Errc::lapsed;

bool has_late_failure(const HttpResponse& response) {
  pugi::xml_document document;
  document.load_buffer(response.body.data(), response.body.size());
  return !document.document_element() || !document.child("Error").empty();
}

}  // namespace

S3Connection::S3Connection(S3Settings settings, std::string bucket, Duration patience,
                           const CancelToken& cancel_token)
    : settings_(std::move(settings)),
      bucket_(std::move(bucket)),
      patience_(patience),
      cancel_token_(cancel_token),
      http_(settings_.ca_bundle, cancel_token),
      region_(settings_.region) {}

Result<HttpResponse> S3Connection::perform(const S3Request& request) {
  std::optional<Deadline> first_failure;
  Backoff backoff = kRetryPauses;
  while (true) {
    auto response = attempt(request);
    TRY(cancel_token_.check());
    if (!response && response.error().code == kExpiredKeys) {
      return Error(Errc::unavailable, response.error().message)
          .with_remedy("Renew the AWS keys, and run the command again.");
    }
    if (response || response.error().code != Errc::unavailable) {
      return response;
    }
    first_failure = first_failure.value_or(Clock::now());
    const Duration waited = Clock::now() - *first_failure;
    if (waited >=
        (http_.has_been_answered() ? patience_ : std::min(patience_, kFirstContactPatience))) {
      return fail(Errc::unavailable,
                  "{}; gave up after {}.\nCheck the service and --endpoint, or raise --timeout.",
                  response.error().message, format_duration(waited));
    }
    const Duration pause = backoff.next();
    // At random, so that many threads do not all come back at once.
    TRY(cancel_token_.pause(pause / 2 + pause * static_cast<int>(Id::random().low % 512) / 1024));
  }
}

Result<HttpResponse> S3Connection::attempt(const S3Request& request) {
  const std::string_view method = request.method;
  const bool is_read = method == "GET" || method == "HEAD";
  if (is_public_ && is_read) {
    return send(request, {});
  }
  const AwsKeys keys = TRY(current_aws_keys(cancel_token_));
  Result<HttpResponse> response = send(request, keys);
  if (response ||
      (response.error().code != kExpiredKeys && response.error().code != Errc::denied)) {
    return response;
  }
  if (keys.is_ambient && !keys.access_key.empty() && !has_succeeded_ && is_read) {
    if (Result<HttpResponse> unsigned_response = send(request, {})) {
      is_public_ = true;
      return unsigned_response;
    }
  }
  doubt_aws_keys(keys);
  const AwsKeys renewed = TRY(current_aws_keys(cancel_token_));
  return renewed == keys ? response : send(request, renewed);
}

Result<HttpResponse> S3Connection::send(const S3Request& request, const AwsKeys& keys) {
  std::unique_lock lock(mutex_);
  const std::string region = region_;
  lock.unlock();
  const Duration silence = std::min(patience_, kLongestSilence);
  HttpRequest sent{.method = request.method,
                   .headers = request.headers,
                   .body = request.body,
                   .into = request.into,
                   .connect_time = silence,
                   .silence = request.is_slow ? kLongestSlowSilence : silence};
  TRY(sent.set_url(settings_.bucket_url(bucket_, region) + "/"));
  sent.path += percent_encoded(request.key, true);
  sent.query = encoded_query(request.query);
  if (std::string_view(request.method) == "PUT" && !request.is_slow) {
    add_body_digest(sent);
  }
  sign(sent, keys, {region, "s3"});
  HttpResponse response = TRY(http_.perform(sent));
  if (response.status / 100 != 2 || (request.is_slow && has_late_failure(response))) {
    return refusal(response, region, keys);
  }
  has_succeeded_ = true;
  return response;
}

Error S3Connection::refusal(HttpResponse& response, const std::string& region,
                            const AwsKeys& keys) {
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
  } else if (status == 412 || status == 416 || code == "PreconditionFailed") {
    error.code = Errc::conflict;
  } else if ((status >= 500 && status != 501) || status == 429 || status == 408 || status == 200 ||
             code == "RequestTimeout") {
    error.code = Errc::unavailable;
  } else if (code == "ExpiredToken" || code == "TokenRefreshRequired" ||
             (status == 403 && has_succeeded_ && !keys.token.empty() &&
              (code == "InvalidAccessKeyId" || code == "InvalidToken"))) {
    error.code = kExpiredKeys;  // MinIO and Ceph forget a key that has expired.
  } else if (code == "InvalidObjectState") {
    return fail(Errc::unsupported,
                "it is archived.\nRestore it (aws s3api restore-object), or leave it out with "
                "--exclude.");
  } else if (status == 401 || status == 403) {
    error.code = Errc::denied;
    return error.with_remedy(
        keys.access_key.empty()
            ? "No keys were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            : "Check the AWS keys, their rights, and this machine's clock.");
  } else if (status == 404) {
    error.code = Errc::not_found;
  } else if (code == "KeyTooLongError" || code.ends_with("InvalidObjectName")) {
    error.code = Errc::name_too_long;
  } else if (status == 501) {
    error.code = Errc::unsupported;
  }
  return error;
}

}  // namespace stokefs
